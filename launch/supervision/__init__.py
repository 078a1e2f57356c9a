"""Keeping a run's processes alive: the monitor, the supervisor and the hosts' agents."""
