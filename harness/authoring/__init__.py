"""Starts, extends and freezes a campaign."""
