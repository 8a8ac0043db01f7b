"""The questions that a campaign can ask, one folder each. `registry` lists those that run sessions."""
