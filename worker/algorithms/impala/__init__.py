"""Importance-weighted actor-learner architecture."""
