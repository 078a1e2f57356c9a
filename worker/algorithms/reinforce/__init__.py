"""REINFORCE with a greedy rollout baseline."""
