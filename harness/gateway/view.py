"""What the model reads of a session that shares its replies.

Two sandboxes that do the same work still print different times, durations and ids. The model is shown one
session's values in both, so it reads one conversation, which the API can cache and has signed. Where a reply
then names such a value in a tool call, each sandbox gets its own. A duration is not shown in place of one
that lies further from it than a busy machine explains.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.common.value import Json

_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_CLOCK = rf"(?<![\d:])\d\d:\d\d:\d\d(?:[.,]\d+)?(?![\d:])|\b(?:{_MONTH}) [ \d]\d \d\d:\d\d(?![\d:])"
_DURATION = (
    r"(?<![\d.])(?:(?:\d+m ?)?\d+\.\d+ ?(?:m?s|secs?|seconds)|\d+ ?ms)\b|(?<=duration_ms)(?::? |>)[\d.]+"
    r"|(?<=s \()0:\d\d:\d\d(?=\))"
)
_ADDRESS = r"(?<= at )0x[0-9a-f]{8,}"
NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MASK = "\0"
_SHORT_ID = 7
# On a busy machine, the same work may take this many times as long, and this much more for a stall.
_JITTER_TIMES, _JITTER_SECONDS = 2, 1.0
# A time in the first hour of the day may be a stopwatch's.
_MINUTES = re.compile(r"(?:00?:(?=\d\d:))?(\d+)(?:m ?|:)(?=[\d.,]+[ a-z]*$)")
_SECONDS = re.compile(r"[:> ]*(\d+(?:\.\d+)?) ?(ms|s|secs?|seconds)?")

Values = Mapping[int, Sequence[str]]
"""The values that the model is shown in some of a request's texts, by the number of the text."""


def volatile(ids: str | None = None) -> re.Pattern[str]:
    """Returns the pattern of all that may differ by accident. A call could refer to the group `name`."""
    return re.compile(rf"(?P<name>{_CLOCK}|{ids or '(?!)'})|{_DURATION}|{_ADDRESS}")


@dataclass
class _Text:
    masked: str
    own: list[str]
    shown: list[str]
    is_settled: bool = False
    """Whether a reply has followed it, after which what the model was shown cannot change."""

    def as_shown(self) -> str:
        values = iter(self.shown)
        return re.sub(_MASK, lambda mark: next(values, mark[0]), self.masked)


@dataclass(frozen=True)
class Seen:
    body: Json
    """The request as the model reads it."""
    masked: Json
    """The same with a mark in place of each volatile value."""
    texts: Sequence[_Text]

    @property
    def new_values(self) -> dict[int, list[str]]:
        return {at: text.shown for at, text in enumerate(self.texts) if text.own and not text.is_settled}

    def can_be_shown(self, values: Values) -> bool:
        """Says whether another session's new values differ from this one's by no more than accident."""
        return not any(
            _are_far_apart(own, theirs)
            for at, text in enumerate(self.texts)
            if not text.is_settled
            for own, theirs in zip(text.own, values.get(at, ()), strict=False)
        )


def _are_far_apart(first: str, second: str) -> bool:
    seconds = [each for each in map(_seconds, (first, second)) if each is not None]
    return bool(seconds) and max(seconds) > _JITTER_TIMES * min(seconds) + _JITTER_SECONDS


def _seconds(value: str) -> float | None:
    """Returns the length of a duration. A number on its own is that of a `duration_ms`."""
    minutes, rest = _minutes(value)
    if not (found := _SECONDS.fullmatch(rest)):
        return None
    is_ms = found[2] == "ms" or (not found[2] and rest == value)
    return 60 * minutes + float(found[1]) / (1000 if is_ms else 1)


def _minutes(value: str) -> tuple[int, str]:
    found = _MINUTES.match(value)
    return (int(found[1]), value[found.end() :]) if found else (0, value)


class ModelView:
    """`steady` holds values, and numbers of durations, that are content. So is a time far from now."""

    def __init__(self, commit: str, alias: str, ids: str | None, steady: Collection[str]) -> None:
        self._to_alias, self._to_commit = _renamer(commit, alias), _renamer(alias, commit)
        self._pattern = volatile(ids)
        self._steady = steady
        self._texts: dict[tuple[int, str, str], _Text] = {}
        self._own: dict[str, str] = {}
        self._shown: dict[str, str] = {}
        self._written: dict[str, Json] = {}
        """The input that the model wrote, for each call that the agent was given another."""

    def of(self, body: Json) -> Seen:
        texts: list[_Text] = []

        def rewritten(pick: Callable[[_Text], str]) -> Json:
            texts.clear()
            messages = [self._message(n, each, pick, texts) for n, each in enumerate(body["messages"])]
            return body | {"messages": messages}

        return Seen(rewritten(_Text.as_shown), rewritten(lambda text: text.masked), texts)

    def settle(self, seen: Seen, values: Values) -> None:
        """Fixes what the model has read of a request. `values` come from the buyer of its reply."""
        for number, text in enumerate(seen.texts):
            if not text.is_settled and len(theirs := values.get(number, ())) == len(text.own):
                text.shown = list(theirs)
                for own, shown in zip(text.own, theirs, strict=True):
                    if own != shown and (found := self._pattern.fullmatch(own)) and found["name"]:
                        self._own[shown], self._shown[own] = own, shown
            text.is_settled = True

    def for_agent(self, message: Json) -> Json:
        """Returns a reply whose tool calls name this sandbox's own values."""

        def own(text: str) -> str:
            text = self._to_commit(text)
            for shown in sorted(filter(text.__contains__, self._own), key=len, reverse=True):
                text = text.replace(shown, self._own[shown])
            return text

        content = []
        for block in message["content"]:
            if block.get("type") == "tool_use" and (given := _mapped(block["input"], own)) != block["input"]:
                self._written[block["id"]] = block["input"]
                block = block | {"input": given}
            content.append(block)
        return message | {"content": content}

    def _message(self, number: int, message: Json, pick: Callable[[_Text], str], texts: list[_Text]) -> Json:
        def content(value: Any, call: str) -> Any:
            if isinstance(value, str):
                texts.append(self._text(number, call, value))
                return pick(texts[-1])
            return [block(each, call) for each in value or ()]

        def block(each: Json, call: str) -> Json:
            if each["type"] == "tool_result" and "content" in each:
                return each | {"content": content(each["content"], str(each.get("tool_use_id")))}
            return each | {"text": content(each["text"], call)} if each["type"] == "text" else each

        if message.get("role") != "assistant":
            return message | {"content": content(message.get("content"), "")}
        if not self._written or isinstance(message.get("content"), str):
            return message
        return message | {"content": list(map(self._as_written, message["content"]))}

    def _as_written(self, block: Json) -> Json:
        written = self._written.get(str(block.get("id")))
        return block if written is None else block | {"input": block["input"] | written}

    def _is_content(self, value: str) -> bool:
        if hour := re.match(r"(\d\d):", value):
            now = time.time()
            moments = (
                clock(now + shift) for clock in (time.gmtime, time.localtime) for shift in (-3600, 0, 3600)
            )
            if int(hour[1]) not in {moment.tm_hour for moment in moments}:
                return True
        number = NUMBER.match(_minutes(value)[1])
        return value in self._steady or bool(number and not hour and number[0] in self._steady)

    def _text(self, number: int, call: str, text: str) -> _Text:
        if (key := (number, call, text)) not in self._texts:
            own: list[str] = []

            def mask(found: re.Match[str]) -> str:
                if self._is_content(found[0]):
                    return found[0]
                own.append(found[0])
                return _MASK

            masked = self._to_alias(text)
            masked = masked if _MASK in masked else self._pattern.sub(mask, masked)
            self._texts[key] = _Text(masked, own, [self._shown.get(value, value) for value in own])
        return self._texts[key]


def _renamer(old: str, new: str) -> Callable[[str], str]:
    """Returns a function that puts one commit's id in place of another's, however far it is abbreviated."""
    pattern = re.compile(rf"{old[:_SHORT_ID]}[0-9a-f]*")
    return lambda text: pattern.sub(lambda id: new[: len(id[0])] if old.startswith(id[0]) else id[0], text)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
