"""What several algorithms share: options, policies, memories and loops."""
