"""NES and CMAES."""
