"""Builds workspaces from the pin and its layers, seals them, and captures what a session changed."""
