"""Code that is given to a sandbox, and runs there beside the project's tests."""
