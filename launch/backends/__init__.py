"""A run's processes as data, and the ways to start them."""
