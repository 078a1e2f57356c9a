"""The min-max multiple travelling salesmen problem."""
