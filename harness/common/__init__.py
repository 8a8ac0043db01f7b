"""Helpers that every package uses and that know nothing about campaigns."""
