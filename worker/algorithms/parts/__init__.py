"""What the nine algorithms are built from: larger policies, searches, memories and shared loops."""
