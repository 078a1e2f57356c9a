"""What users see in the terminal."""
