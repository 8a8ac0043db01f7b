"""A frame: the passages in question, the trials to run on them, and the answers that would make sense."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from harness.campaign.config import Inside, Names
from harness.campaign.source import Source, Where, read_text
from harness.common.text import nearest
from harness.common.value import Value


def _range(value: Any) -> Any:
    """Reads a range from `3`, `3-5` or `[3, 5]`."""
    parts = re.split(r"\s*-\s*", value) if isinstance(value, str) else value
    if not isinstance(parts, list) or len(parts) not in (1, 2) or not all(str(p).isdigit() for p in parts):
        raise ValueError("give one line or a range, such as 3, 3-5 or [3, 5].")
    return parts[0], parts[-1]


def _sham(value: Any) -> Any:
    if isinstance(value, str):
        return {"draws": {"true": 1, "false": 0}.get(value.lower(), value)}
    return value


Phrases = dict[str, str]


class Span(Value):
    file: Inside
    text: str | None = None
    lines: Annotated[tuple[int, int], BeforeValidator(_range)] | None = None
    heading: str | None = None
    kind: str = "passage"

    @model_validator(mode="after")
    def _has_one_selector(self) -> "Span":
        if sum(selector is not None for selector in (self.text, self.lines, self.heading)) != 1:
            raise ValueError("a span takes exactly one of `text`, `lines` and `heading`.")
        return self


class Sham(Value):
    draws: int = Field(default=1, ge=0, le=1000)
    kind: dict[str, str] = Field(default_factory=dict)
    """The kind that each anchor's shams are drawn from, in place of its own."""


class Placement(Value):
    span: str
    after: str


class Interventions(Value):
    baseline: bool = True
    repeat: bool = True
    ablation: bool = True
    each_anchor: bool = Field(default=False, alias="eachAnchor")
    cumulative: Names = ()
    sham: Annotated[Sham, BeforeValidator(_sham)] = Sham()
    presentation: Phrases | None = None
    placement: Placement | None = None
    inversion: Phrases | None = None
    input_inversion: Phrases | None = Field(default=None, alias="inputInversion")
    bypass: Names = ()
    control: Names = ()


class Allowed(Value):
    """The labels that a trial may reach. With none listed, any move will do."""

    ablation: Names = ()
    inversion: Names = ()
    input_inversion: Names = Field(default=(), alias="inputInversion")
    bypass: Names = ()


class Frame(Value):
    scenario: str | None = None
    """The scenario to run, or None for every layer."""
    inputs: Names = Field(min_length=1)
    phrasing: int = Field(default=1, ge=1)
    spans: dict[str, Span]
    anchors: Names = Field(min_length=1)
    quorum: int = Field(default=3, ge=1)
    agree: int | None = None
    seed: int = 0
    carriage: Literal["all-checks"] = Field(default="all-checks", exclude=True)
    """The only rule that there is. A frame may spell it out."""
    interventions: Interventions = Interventions()
    allowed: Allowed = Allowed()

    @property
    def needed(self) -> int:
        """How many sessions of a trial must give one label for it to be the trial's level."""
        return self.quorum // 2 + 1 if self.agree is None else self.agree


def read_frame(path: Path) -> tuple[Frame, Source]:
    source = Source(read_text(path, str(path)), str(path))
    frame = source.into(Frame)
    for where, cause in (*_name_faults(frame), *_trial_faults(frame)):
        raise source.error(where, cause)
    return frame, source


def _name_faults(frame: Frame) -> Iterator[tuple[Where, str]]:
    declared = frame.interventions
    moved = (declared.placement.span, declared.placement.after) if declared.placement else ()
    lists: dict[tuple[str, ...], tuple[str, ...]] = {
        ("inputs",): frame.inputs,
        ("anchors",): frame.anchors,
        ("interventions", "cumulative"): declared.cumulative,
        ("interventions", "bypass"): declared.bypass,
        ("interventions", "control"): declared.control,
        ("interventions", "placement"): moved,
    }
    for where, names in lists.items():
        seen = set()
        for index, name in enumerate(names):
            if where != ("inputs",) and name not in frame.spans:
                yield (*where, index), f"unknown span `{name}`. {nearest(name, frame.spans)}"
                return
            if name in seen:
                yield (*where, index), f"`{where[-1]}` names `{name}` twice."
            seen.add(name)
    kinds = sorted({span.kind for span in frame.spans.values()})
    for anchor, kind in declared.sham.kind.items():
        where = ("interventions", "sham", "kind", anchor)
        if anchor not in frame.anchors:
            yield where, f"`{anchor}` is not an anchor. {nearest(anchor, frame.anchors)}"
        if kind not in kinds:
            yield where, f"no span is of the kind `{kind}`. {nearest(kind, kinds)}"


def _trial_faults(frame: Frame) -> Iterator[tuple[Where, str]]:
    declared = frame.interventions
    if not frame.quorum / 2 < frame.needed <= frame.quorum:
        bounds = f"from {frame.quorum // 2 + 1} to {frame.quorum}"
        yield ["agree"], f"`agree` counts the sessions that must agree: a majority of the quorum, {bounds}."
    for key in ("baseline", "ablation"):
        if not getattr(declared, key):
            yield ["interventions", key], f"every finding is read from the {key}. To skip it, use --only."
    if declared.each_anchor and len(frame.anchors) == 1:
        cause = "`eachAnchor` with one anchor would be the ablation again. Remove it."
        yield ["interventions", "eachAnchor"], cause
    if declared.cumulative and set(declared.cumulative) <= set(frame.anchors):
        cause = "`cumulative` names only anchors, so it would be the ablation again. Name their fallbacks."
        yield ["interventions", "cumulative"], cause
    for key, phrases, allowed in (
        ("presentation", declared.presentation, True),
        ("inversion", declared.inversion, frame.allowed.inversion),
        ("inputInversion", declared.input_inversion, frame.allowed.input_inversion),
    ):
        if phrases is not None and not (phrases and all(map(str.strip, phrases))):
            yield ["interventions", key], f"`{key}` maps phrases to their replacements, and one is empty."
        if phrases and not allowed:
            yield ["interventions", key], f"`{key}` needs `allowed.{key}`: the labels that it may reach."
