"""What happens when one part of a scenario is taken away, or switched off part way."""
