"""Executes any plan: one session end to end, scheduling, budget and pace."""
