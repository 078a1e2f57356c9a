"""Kernels and hand-derived gradients. `choice.py` alone decides where one stands in for the plain torch code."""
