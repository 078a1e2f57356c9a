"""Two-player board games from OpenSpiel."""
