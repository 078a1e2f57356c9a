"""From a gradient to a push: optimisers, schedules, the servers' addresses and the job board."""
