"""Start, extend, freeze and check a campaign."""
