"""PettingZoo's parallel environments, whose agents all share one policy."""
