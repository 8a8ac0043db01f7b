"""The command line. Each command parses its arguments, calls `Project` and prints the result."""
