"""The free checks that prove a campaign before anyone pays for it."""
