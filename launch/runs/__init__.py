"""Configure, check, claim, start, resume, stop and evaluate one run. Nothing here prints."""
