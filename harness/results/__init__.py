"""Reads records into counts, verdicts and estimates. It knows no study."""
