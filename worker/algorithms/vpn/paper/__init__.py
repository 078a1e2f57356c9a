"""VPN as its paper trains it: online, with a search that expands every option."""
