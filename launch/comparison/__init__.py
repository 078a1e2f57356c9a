"""Comparing runs over their seeds."""
