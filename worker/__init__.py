"""Reinforcement learning: settings, the run folder, environments, networks, algorithms and roles."""
