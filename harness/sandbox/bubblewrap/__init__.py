"""Sandboxes made of Linux namespaces: one bubblewrap for each command, over folders that last."""
