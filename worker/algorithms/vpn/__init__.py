"""The Value Prediction Network."""
