"""Asynchronous n-step Q-learning."""
