"""Settings, flags, parsers, presets and the catalogue. Free of torch."""
