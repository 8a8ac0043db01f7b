"""Intervals, rules and power. No I/O."""
