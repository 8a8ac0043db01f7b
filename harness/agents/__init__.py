"""The agents under test and their one Transcript type."""
