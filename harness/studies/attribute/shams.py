"""Draws text that should not matter, as much of it as the anchors hold."""

from bisect import bisect_left
from collections import defaultdict

from harness.common.value import digest
from harness.studies.attribute.body import Body
from harness.studies.attribute.frame import Frame

LEAST_SHARE = 0.25
"""A draw that finds less than this share of an anchor's characters has no match."""


class _Pool:
    """The spans of one kind, by length. The seed orders those of one length."""

    def __init__(self) -> None:
        self.spans: list[tuple[int, str, str]] = []
        """Length, the seed's draw, and id."""

    def take(self, length: int, *, under: float = float("inf")) -> str | None:
        at = bisect_left(self.spans, (length,))
        lengths = [span[0] for span in self.spans[max(0, at - 1) : at + 1] if span[0] < under]
        if not lengths:
            return None
        best = min(lengths, key=lambda other: (abs(other - length), -other))
        return self.spans.pop(bisect_left(self.spans, (best,)))[2]


def draw_shams(frame: Frame, body: Body) -> list[tuple[str, ...]]:
    """The spans that each sham cuts. No span is drawn twice, and a draw with no match is left out."""
    pools, sham = _pools(frame, body), frame.interventions.sham
    wants = [
        (pools[sham.kind.get(anchor, frame.spans[anchor].kind)], body.places[anchor].length)
        for anchor in frame.anchors
    ]
    # Every draw gets a span for each anchor before any is topped up.
    firsts: list[list[str]] = []
    for _ in range(sham.draws):
        taken = [id for pool, length in wants if (id := pool.take(length)) is not None]
        if len(taken) < len(wants):
            break
        firsts.append(taken)
    draws = []
    for taken in firsts:
        matches = [_topped_up(id, *want, body) for id, want in zip(taken, wants, strict=True)]
        if all(matches):
            draws.append(tuple(id for match in matches for id in match))
    return draws


def _topped_up(first: str, pool: _Pool, length: int, body: Body) -> list[str]:
    taken, short = [first], length - body.places[first].length
    # A span under twice the shortfall brings the total closer.
    while (id := pool.take(short, under=2 * short)) is not None:
        taken.append(id)
        short -= body.places[id].length
    return taken if length - short >= LEAST_SHARE * length else []


def _pools(frame: Frame, body: Body) -> dict[str, _Pool]:
    """Leaves out whatever shares text with a span that the frame says may matter."""
    declared = frame.interventions
    spared = body.merged([*frame.anchors, *declared.bypass, *declared.cumulative, *declared.control])
    pools: dict[str, _Pool] = defaultdict(_Pool)
    for id, place in body.places.items():
        at = bisect_left(spared, place)
        if not any(map(place.overlaps, spared[max(0, at - 1) : at + 1])):
            pools[frame.spans[id].kind].spans.append((place.length, digest(frame.seed, "sham", id), id))
    for pool in pools.values():
        pool.spans.sort()
    return pools
