"""What each kind of process does. Each module has a `run(folder, name, heartbeat)`."""
