"""MiniGrid: grid worlds seen from the agent's place."""
