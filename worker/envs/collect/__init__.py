"""Collect: gather goals in a random maze before time runs out (Oh, Singh and Lee, 2017)."""
