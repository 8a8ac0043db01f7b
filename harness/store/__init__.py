"""Records, ledger and migrations."""
