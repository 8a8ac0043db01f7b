"""A harness that measures whether a repository's agent set-up makes a coding agent better."""
