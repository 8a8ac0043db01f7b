"""How the keep rule behaves on a campaign's own sessions, sizes and rates."""
