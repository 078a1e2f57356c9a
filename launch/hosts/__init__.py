"""One run on many machines: reaching them, and the agent that runs a share of the processes on each."""
