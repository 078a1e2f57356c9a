"""Many trainings on one machine: what to try, when to start it, when to give up on it, and what came of it."""
