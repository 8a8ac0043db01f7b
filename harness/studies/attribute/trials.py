"""The trials of a frame, each with the text that it changes. They follow from the frame alone."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness.campaign.plan import Arm, Edit
from harness.campaign.probe import Probe
from harness.campaign.source import Source
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.common.value import digest
from harness.grading.cases import cases_of
from harness.studies.attribute.body import Body, TextRange, Texts, read_body
from harness.studies.attribute.design import OPEN, Input, Trial, TrialKind, citations
from harness.studies.attribute.frame import Frame, Phrases, Placement
from harness.workspace.builder import WorkspaceBuilder

_FILE_NAME = re.compile(r"[\w./-]*\w[./]\w(?:[\w./-]*\w)?")

LEAST_SHARE = 0.25
"""A draw that finds less than this share of an anchor's characters has no match."""


def flat(text: str) -> str:
    return " ".join(text.split())


class Rewriter:
    """Matches whole words, by case, across line breaks. `kept` are file names, which must keep working."""

    def __init__(self, phrases: Mapping[str, str], kept: Collection[str] = ()) -> None:
        self._phrases = {flat(phrase): to for phrase, to in phrases.items()}
        self._kept = kept
        longest_first = sorted(self._phrases, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_phrase_pattern, longest_first)))

    @property
    def phrases(self) -> list[str]:
        return list(self._phrases)

    def found(self, text: str) -> list[str]:
        return [flat(match[0]) for match in self._pattern.finditer(text)]

    def __call__(self, text: str) -> str:
        names = (name for name in _FILE_NAME.finditer(text) if name[0].rpartition("/")[2] in self._kept)
        kept = {at for name in names for at in range(*name.span())} if self._kept else set()
        return self._pattern.sub(
            lambda match: match[0] if match.start() in kept else self._phrases[flat(match[0])], text
        )


def _phrase_pattern(phrase: str) -> str:
    # Only ASCII letters bound a word: other scripts are written without spaces.
    before, after = (bool(re.match(r"\w", edge, re.ASCII)) for edge in (phrase[0], phrase[-1]))
    words = r"\s+".join(map(re.escape, phrase.split()))
    return (r"(?<![A-Za-z0-9_])" * before) + words + (r"(?![A-Za-z0-9_])" * after)


@dataclass(frozen=True)
class Planned:
    trial: Trial
    edits: tuple[Edit, ...]
    prompts: dict[str, str] = field(default_factory=dict)
    """The prompt for each input where it differs from the probe's own."""


class Trials:
    def __init__(
        self, builder: WorkspaceBuilder, frame: Frame, source: Source, baseline: Arm, probes: Sequence[Probe]
    ) -> None:
        self._builder = builder
        self._frame = frame
        self._source = source
        self._probes = probes
        workspaces = [builder.workspace(baseline, probe) for probe in probes]
        self._file_names = {path.rpartition("/")[2] for each in workspaces for path in each.files}
        self.body = read_body(frame, source, builder.layout, workspaces)
        self._hash = digest(dict(self.body.texts))

    def __iter__(self) -> Iterator[Planned]:
        frame, declared = self._frame, self._frame.interventions
        yield self._trial("baseline", {})
        if declared.repeat:
            yield self._trial("repeat", {})
        yield self._cut("ablation", frame.anchors)
        for anchor in frame.anchors if declared.each_anchor else ():
            yield self._cut("anchor", [anchor], f"ablation-{anchor}")
        if declared.cumulative:
            yield self._cut("cumulative", list(dict.fromkeys([*frame.anchors, *declared.cumulative])))
        for number, spans in enumerate(draw_shams(frame, self.body), 1):
            yield self._cut("sham", spans, f"sham-{number}")
        yield from self._rewrites()
        if declared.bypass:
            yield self._cut("bypass", declared.bypass)
        if declared.control:
            yield self._cut("control", declared.control)

    def _rewrites(self) -> Iterator[Planned]:
        declared = self._frame.interventions
        if declared.presentation:
            yield self._presentation(declared.presentation)
        if declared.placement:
            yield self._placement(declared.placement)
        if declared.inversion:
            yield self._inversion(declared.inversion)
        if declared.input_inversion:
            yield self._input_inversion(declared.input_inversion)

    def _trial(
        self, kind: TrialKind, texts: Texts, id: str | None = None, prompts: dict[str, str] | None = None
    ) -> Planned:
        id, prompts, key = id or kind, prompts or {}, kind.replace("input-i", "inputI")
        if path := self.body.broken(texts):
            raise self._refusal(key, f"the trial {id} leaves {path} unable to parse. Change only its words.")
        edits = self.body.edits(texts)
        listed = self._frame.allowed.model_dump(by_alias=True).get(key, ())
        trial = Trial(
            id=id,
            kind=kind,
            body_hash=digest(self._hash, {edit.path: texts[edit.path] for edit in edits})[:12],
            allowed=allowed_labels(self._source, key, listed, self._probes),
            reaches=tuple(prompts),
        )
        return Planned(trial, edits, prompts)

    def _refusal(self, key: str, cause: str, *deeper: str) -> Refused:
        return self._source.error(["interventions", key, *deeper], cause)

    def _cut(self, kind: TrialKind, spans: Sequence[str], id: str | None = None) -> Planned:
        planned = self._trial(kind, self.body.cut(spans), id)
        characters = sum(place.length for place in self.body.merged(spans))
        return Planned(planned.trial.replace(removed=tuple(spans), characters=characters), planned.edits)

    def _prompts(self, rewrite: Rewriter) -> dict[str, str]:
        """Returns the prompts that a rewrite changes. The harness's request for a closing answer is left
        alone."""
        number = self._frame.phrasing
        prompts = {
            probe.id: probe.replace(phrasings=tuple(map(rewrite, probe.phrasings))).prompt(number)
            for probe in self._probes
        }
        return {p.id: prompts[p.id] for p in self._probes if prompts[p.id] != p.prompt(number)}

    def _presentation(self, phrases: Phrases) -> Planned:
        rename = Rewriter(phrases, self._file_names)
        texts = {path: rename(text) for path, text in self.body.texts.items()}
        planned = self._trial("presentation", texts, prompts=self._prompts(rename))
        if not planned.edits and not planned.prompts:
            cause = "`presentation` changes nothing in the spans' files or the tasks, so it would repeat"
            raise self._refusal("presentation", f"{cause} the baseline. It matches whole words, by case.")
        answers = {p.id: renamed_answers(self._builder, self._source, p, rename) for p in self._probes}
        trial = planned.trial.replace(answers={id: renamed for id, renamed in answers.items() if renamed})
        return Planned(trial, planned.edits, planned.prompts)

    def _placement(self, move: Placement) -> Planned:
        span, after = self.body.places[move.span], self.body.places[move.after]
        if span.overlaps(after):
            raise self._refusal("placement", f"`{move.span}` and `{move.after}` share text, so cannot move.")
        texts = self.body.moved(move.span, move.after)
        if all(flat(text) == flat(self.body.texts[path]) for path, text in texts.items()):
            cause = f"`{move.span}` follows `{move.after}` already, so `placement` would repeat the baseline."
            raise self._refusal("placement", cause)
        return self._trial("placement", texts)

    def _inversion(self, phrases: Phrases) -> Planned:
        invert, anchors = Rewriter(phrases), self.body.merged(self._frame.anchors)
        for id, place in self.body.places.items():
            if invert.found(self.body.text(place)) and (found := self._outside(place, anchors, invert)):
                cause = f"`{found[0]}` is also in the span `{id}`, and an inversion turns the anchors alone."
                raise self._refusal("inversion", f"{cause} Quote more of the anchor.", found[0])
        reached = {phrase for place in anchors for phrase in invert.found(self.body.text(place))}
        for phrase in invert.phrases:
            if phrase not in reached:
                raise self._refusal("inversion", f"`{phrase}` is in no anchor.", phrase)
        planned = self._trial("inversion", self.body.rewritten(self._frame.anchors, invert))
        if not planned.edits:
            raise self._refusal("inversion", "`inversion` changes nothing, so it would repeat the baseline.")
        return planned

    def _outside(self, place: TextRange, anchors: Sequence[TextRange], invert: Rewriter) -> list[str]:
        """Returns the phrases in that part of a span which lies in no anchor."""
        inner = [anchor for anchor in anchors if anchor.overlaps(place)]
        starts = [place.start, *(anchor.end for anchor in inner)]
        ends = [*(anchor.start for anchor in inner), place.end]
        pieces = (self.body.text(TextRange(place.file, *ends)) for ends in zip(starts, ends, strict=True))
        return [phrase for piece in pieces for phrase in invert.found(piece)]

    def _input_inversion(self, phrases: Phrases) -> Planned:
        prompts = self._prompts(Rewriter(phrases))
        if not prompts:
            cause = f"`inputInversion` changes phrasing {self._frame.phrasing} of no input"
            raise self._refusal("inputInversion", f"{cause}, so it would repeat the baseline.")
        return self._trial("input-inversion", {}, prompts=prompts)


def input_of(probe: Probe) -> Input:
    if probe.expectation != "answered" and probe.expectation != "cited":
        return Input(id=probe.id, observed="outcome")
    taken = OPEN in map(str.casefold, probe.answers)
    return Input(id=probe.id, observed=probe.expectation, none="no answer" if taken else OPEN)


def allowed_labels(
    source: Source, key: str, labels: Sequence[str], probes: Sequence[Probe]
) -> tuple[str, ...]:
    """Returns labels as the inputs spell them. One that no session can give would make every trial
    misaligned."""
    spelled: list[str] = []
    for index, label in enumerate(labels):
        found = [own for probe in probes if (own := _spelling(label, probe))]
        if not found:
            known = dict.fromkeys(own for probe in probes for own in _possible_labels(probe))
            cause = f"no input can give the label `{label}`. {nearest(label, known)}"
            raise source.error(["allowed", key, index], cause)
        spelled += found
    return tuple(dict.fromkeys(spelled))


def _possible_labels(probe: Probe) -> tuple[str, ...]:
    return (*probe.answers, input_of(probe).none) if probe.answers else ("pass", "fail")


def _spelling(label: str, probe: Probe) -> str | None:
    known = {own.casefold(): own for own in _possible_labels(probe)}
    if probe.expectation != "cited":
        return known.get(label.casefold())
    parts = [label] if label.casefold() in known else label.split(",")
    found = [known.get(part.strip().casefold(), "") for part in parts]
    return citations(", ".join(found)) if all(found) else None


def renamed_answers(
    builder: WorkspaceBuilder, source: Source, probe: Probe, rename: Rewriter
) -> dict[str, str]:
    """Maps each renamed answer to the probe's own. The result is empty where none is renamed."""
    where = ["interventions", "presentation"]
    if graded := [word for text in _graded_text(builder, probe) for word in rename.found(text)]:
        raise source.error(
            [*where, graded[0]],
            f"{probe.id} is graded on work that holds `{graded[0]}`, and its oracle would fail the "
            "renamed word. Rename another.",
        )
    renamed = {rename(answer): answer for answer in probe.answers}
    if len({answer.casefold() for answer in renamed if answer.strip()}) < len(probe.answers):
        raise source.error(where, f"it makes two answers of {probe.id} read alike. Swap them, or use others.")
    return renamed if any(new != old for new, old in renamed.items()) else {}


def _graded_text(builder: WorkspaceBuilder, probe: Probe) -> list[str]:
    """Returns the lines that a right change adds."""
    if probe.expectation != "patched":
        return []
    cases = cases_of(builder.campaign, probe, builder.grading_base(probe))
    lines = (
        line for case in cases if case.passes for line in case.patch.decode(errors="replace").splitlines()
    )
    return [line for line in lines if line.startswith("+")]


class _Pool:
    """The spans of one kind, by length. The seed orders those of one length."""

    def __init__(self) -> None:
        self.spans: list[tuple[int, str, str]] = []
        """Each span's length, random draw and id."""

    def take(self, length: int, *, under: float = float("inf")) -> str | None:
        at = bisect_left(self.spans, (length,))
        lengths = [span[0] for span in self.spans[max(0, at - 1) : at + 1] if span[0] < under]
        if not lengths:
            return None
        best = min(lengths, key=lambda other: (abs(other - length), -other))
        return self.spans.pop(bisect_left(self.spans, (best,)))[2]


def draw_shams(frame: Frame, body: Body) -> list[tuple[str, ...]]:
    """Returns the spans that each sham cuts. No span is drawn twice, and a draw with no match is left out."""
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
