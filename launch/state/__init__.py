"""What is true of a run now. Nothing here starts or signals anything."""
