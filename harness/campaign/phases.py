"""The numbers of a campaign's two phases."""

from harness.campaign.value import Value


class Tune(Value):
    """Phase A."""


class Final(Value):
    """Phase B."""
