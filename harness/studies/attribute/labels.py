"""What can be observed of an input, and what a renaming does to that."""

from collections.abc import Sequence

from harness.campaign.probe import Probe
from harness.campaign.source import Source
from harness.common.text import nearest
from harness.grading.cases import cases_of
from harness.studies.attribute.design import OPEN, Input, citations
from harness.studies.attribute.phrases import Rewriter
from harness.workspace.builder import WorkspaceBuilder


def input_of(probe: Probe) -> Input:
    if probe.expectation != "answered" and probe.expectation != "cited":
        return Input(id=probe.id, observed="outcome")
    taken = OPEN in map(str.casefold, probe.answers)
    return Input(id=probe.id, observed=probe.expectation, none="no answer" if taken else OPEN)


def allowed_labels(
    source: Source, key: str, labels: Sequence[str], probes: Sequence[Probe]
) -> tuple[str, ...]:
    """As the inputs spell them. A label that no session can give would misread every trial as misaligned."""
    spelt: list[str] = []
    for index, label in enumerate(labels):
        found = [own for probe in probes if (own := _spelling(label, probe))]
        if not found:
            known = dict.fromkeys(own for probe in probes for own in _labels(probe))
            cause = f"no input can give the label `{label}`. {nearest(label, known)}"
            raise source.error(["allowed", key, index], cause)
        spelt += found
    return tuple(dict.fromkeys(spelt))


def _labels(probe: Probe) -> tuple[str, ...]:
    return (*probe.answers, input_of(probe).none) if probe.answers else ("pass", "fail")


def _spelling(label: str, probe: Probe) -> str | None:
    known = {own.casefold(): own for own in _labels(probe)}
    if probe.expectation != "cited":
        return known.get(label.casefold())
    parts = [label] if label.casefold() in known else label.split(",")
    found = [known.get(part.strip().casefold(), "") for part in parts]
    return citations(", ".join(found)) if all(found) else None


def renamed_answers(
    builder: WorkspaceBuilder, source: Source, probe: Probe, rename: Rewriter
) -> dict[str, str]:
    """From each answer as the renamed text gives it to the probe's own. Empty where none is renamed."""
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
    """The lines that a right change adds."""
    if probe.expectation != "patched":
        return []
    cases = cases_of(builder.campaign, probe, builder.grading_base(probe))
    lines = (
        line for case in cases if case.passes for line in case.patch.decode(errors="replace").splitlines()
    )
    return [line for line in lines if line.startswith("+")]
