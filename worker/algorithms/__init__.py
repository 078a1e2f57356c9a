"""One folder per algorithm. Its __init__.py declares its options and abilities, and imports no torch."""
