"""An ablation's targets and contrasts."""

from collections.abc import Sequence
from typing import Any

from harness.common.text import plural
from harness.report.blocks import Block, Heading, Paragraph, Table
from harness.report.text import ZERO, rate
from harness.studies.ablate.contrasts import UNITS, Ablation, Contrast, Difference, Target

_FORMS = {"passes": ".3f", "dollars": ",.3f", "turns": ",.2f", "tokens": ",.0f"}
_METHOD = (
    "Each figure is for one session: the difference within a pair, averaged within a probe, with a 95% "
    "interval over probes. A contrast is no verdict. It shows a difference here, and not its mechanism."
)


def ablation_blocks(ablation: Ablation) -> list[Block]:
    rows = [
        [
            target.arm.name,
            rate(target.count) + ZERO * bool(target.impossible),
            *(_mean(target, unit) for unit in UNITS[1:]),
        ]
        for target in ablation.targets
    ]
    blocks: list[Block] = [
        Heading("Targets"),
        Table(["Target", "Passed", "Mean dollars", "Mean turns", "Mean tokens"], rows, range(1, 5)),
    ]
    blocks += [
        Paragraph(
            f"{ZERO} Zero by construction in {t.arm.name}, which lacks a file that the task needs: "
            f"{plural(t.impossible, 'probe')}. Its contrasts include them.",
            "warning",
        )
        for t in ablation.targets
        if t.impossible
    ]
    blocks += [
        Paragraph(
            f"In {t.arm.name}, {t.frozen} of {t.count.n} sessions lasted until the freeze. "
            "The rest ended before it, as in the baseline.",
            "warning",
        )
        for t in ablation.targets
        if t.frozen is not None and t.frozen < t.count.n
    ]
    blocks += _contrast_blocks("Raw contrasts: intervention minus baseline", ablation.raw)
    blocks += _contrast_blocks("Null-adjusted contrasts: target minus the null agent", ablation.null_adjusted)
    return [*blocks, Paragraph(_METHOD, "quiet")]


def _mean(target: Target, unit: str) -> str:
    return format(target.means[unit], _FORMS[unit]) if target.means else "-"


def _contrast_blocks(title: str, contrasts: Sequence[Contrast]) -> list[Block]:
    rows = []
    for contrast in contrasts:
        about = [contrast.target, f"{plural(contrast.pairs, 'pair')}, {plural(contrast.blocks, 'probe')}"]
        rows += [] if contrast.units else [[contrast.target, "-", "-", "no pair is counted"]]
        rows += [
            ["".join(about[index : index + 1]), unit, f"{found.mean:+{_FORMS[unit]}}", _ends(unit, found)]
            for index, (unit, found) in enumerate(contrast.units.items())
        ]
    table = Table(["Target", "Unit", "Difference", "95% interval"], rows, (2, 3))
    return [Heading(title), table] if rows else []


def _ends(unit: str, found: Difference) -> str:
    if found.interval is None:
        return "none from one probe"
    # Student's interval has no width then, which would read as certainty.
    if len(set(found.blocks.values())) == 1:
        return "alike on every probe"
    return f"{found.interval.low:+{_FORMS[unit]}} to {found.interval.high:+{_FORMS[unit]}}"


def ablation_json(ablation: Ablation) -> dict[str, Any]:
    targets = [
        {
            "arm": target.arm.name,
            "layers": list(target.arm.layers),
            "freeze": target.arm.freeze.model_dump() if target.arm.freeze else None,
            "passes": target.count.passes,
            "n": target.count.n,
            "errors": target.errors,
            "zero_by_construction": target.impossible,
            "reached_freeze": target.frozen,
            "means": dict(target.means),
        }
        for target in ablation.targets
    ]
    contrasts = {"raw": ablation.raw, "null_adjusted": ablation.null_adjusted}
    return {"targets": targets, "contrasts": {key: list(map(_json, own)) for key, own in contrasts.items()}}


def _json(contrast: Contrast) -> dict[str, Any]:
    units = {
        unit: {
            "difference": found.mean,
            "low": found.interval.low if found.interval else None,
            "high": found.interval.high if found.interval else None,
            "by_probe": dict(found.blocks),
        }
        for unit, found in contrast.units.items()
    }
    sizes = {"pairs": contrast.pairs, "blocks": contrast.blocks}
    return {"target": contrast.target, "against": contrast.against, **sizes, **dict.fromkeys(UNITS), **units}
