"""The grading copy, the oracle contract and the keys that are read from a transcript."""
