"""What each command does. `launch.cli` declares their arguments."""
