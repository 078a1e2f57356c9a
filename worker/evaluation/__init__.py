"""Using a trained policy: scoring it, acting with it, and exporting it."""
