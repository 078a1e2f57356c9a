"""Errors, files, imports, seeds, and facts about this machine."""
