"""The ways of stepping a batch of environments. `choice.py` picks one."""
