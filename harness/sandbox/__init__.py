"""Places to run untrusted commands: bubblewrap and Docker."""
