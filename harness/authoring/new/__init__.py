"""Adds a probe to a campaign: a scaffold, or one made from a real fix."""
