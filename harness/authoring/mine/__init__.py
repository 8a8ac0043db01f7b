"""`mine`: makes fair probes from a repository's history. `new --from-commit` is the same on one commit."""
