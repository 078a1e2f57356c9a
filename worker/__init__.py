"""Reinforcement learning: settings, the run folder, environments, networks, algorithms and roles.

Internal, but for the names in docs/python.md.
"""
