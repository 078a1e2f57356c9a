"""Evolution strategies: NES and CMA-ES."""
