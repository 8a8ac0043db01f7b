"""Planners, and readers of records."""
