"""Tells whether two names are of one model. A company's gateway may spell a name as its provider does."""

import re
from functools import cache
from typing import Any

# As in `us.anthropic.claude-sonnet-5-v1:0`, `anthropic/claude-sonnet-4.5` and `claude-3-5-haiku@20241022`.
_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)(?:-(opus|sonnet|haiku))?")
# A deployment's name keeps one of these words, unless it is a Bedrock profile's.
_OF_THE_FAMILY = re.compile(r"claude|anthropic|sonnet|opus|haiku|fable|mythos|^arn:", re.IGNORECASE)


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


def _entry(provider: str, model: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    models = next(each for each in get_snapshot().providers if each.id == provider).models
    return next((each for each in models if each.is_match(model)), None)
