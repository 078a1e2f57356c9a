"""From what a user gave to a run's settings: flags, presets and defaults. Free of torch."""
