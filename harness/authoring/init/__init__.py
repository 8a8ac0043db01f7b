"""Starts a campaign from the agent set-up that a repository has."""
