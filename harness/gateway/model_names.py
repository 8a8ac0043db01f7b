"""Tells whether two names are of one model. A company's gateway may spell a name as its provider does."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from harness.campaign.records import Answer

# As in `us.anthropic.claude-sonnet-5-v1:0`, `anthropic/claude-sonnet-4.5` and `claude-3-5-haiku@20241022`.
_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)(?:-(opus|sonnet|haiku))?")
# A deployment's name keeps one of these words, unless it is a Bedrock profile's.
_OF_THE_FAMILY = re.compile(r"claude|anthropic|sonnet|opus|haiku|fable|mythos|^arn:", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)(20\d\d)-?([01]\d)-?([0-3]\d)(?!\d)")


def bare(model: str) -> str:
    """Returns a model's name without the `[1m]` suffix, which an agent takes off before it calls the API."""
    return model.removesuffix("[1m]")


@cache
def listed(model: str) -> Any:
    """Returns the entry of genai-prices for one of Anthropic's models, or None."""
    return _entry("anthropic", bare(model))


@cache
def identify(model: str) -> str | None:
    """Returns the usual name of a well-known model, or None for a name such as a gateway's own alias."""
    name = bare(model).lower()
    if claude := _CLAUDE.search(name):
        family, version = (
            claude[1] or claude[4],
            "-".join(map(str, version_of(name) or ())).removesuffix("-0"),
        )
        return f"claude-{version}-{family}" if claude[4] else f"claude-{family}-{version}"
    entries = (_entry(provider, name.rpartition("/")[2]) for provider in ("openai", "google"))
    return next((str(entry.id) for entry in entries if entry), None)


def version_of(model: str) -> tuple[int, int] | None:
    """Returns the version of a Claude model."""
    claude = _CLAUDE.search(model.lower())
    return (int(claude[2]), int(claude[3] or 0)) if claude else None


def differ(first: str, second: str) -> bool:
    """Says whether the names are known to be those of two models."""
    return bare(first) != bare(second) and len({identify(first), identify(second)} - {None}) == 2


def is_foreign(asked: str, answered: str) -> bool:
    """Says whether a server that was asked for a known model gave a name that has nothing to do with it."""
    return bool(identify(asked)) and not identify(answered) and not _OF_THE_FAMILY.search(answered)


@cache
def is_other_snapshot(asked: str, first: str, second: str) -> bool:
    """Says whether two answers to requests for one model are known to come from different snapshots.

    Those of a well-known model differ by their dates. Behind a gateway's own alias, any other name counts.
    """
    if len({date.groups() for name in (first, second) if (date := _DATE.search(name))}) == 2:
        return True
    if identify(asked) or {first, second} & {bare(asked), ""}:
        return False
    return (identify(first) or first) != (identify(second) or second)


class Snapshots(frozenset[Answer]):
    """The answers that some sessions got."""

    def differ_from(self, others: Iterable[Answer]) -> bool:
        return any(
            asked == also and is_other_snapshot(asked, first, second)
            for also, second in others
            for asked, first in self
        )

    @property
    def are_mixed(self) -> bool:
        return self.differ_from(self)


def catalog(provider: str) -> Sequence[Any]:
    """Returns every entry of genai-prices for a provider."""
    from genai_prices.data_snapshot import get_snapshot

    return next(each for each in get_snapshot().providers if each.id == provider).models


def _entry(provider: str, model: str) -> Any:
    return next((each for each in catalog(provider) if each.is_match(model)), None)
