"""An ablation in words: what each change did, the figures behind that, and what to do next."""

from collections.abc import Iterator, Mapping, Sequence

from harness.campaign.plan import Arm
from harness.common.text import capitalized, joined, plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table
from harness.report.text import ZERO, points, rate
from harness.results.result import RunResult
from harness.studies.ablate.contrasts import BASELINE, COSTS, Ablation, Contrast, Difference, Target
from harness.studies.study import command_line

_SWITCHED_OFF = {"hooks": "hooks", "mcp": "MCP servers", "all": "hooks and MCP servers"}
_FORMS = {"dollars": ",.3f", "turns": ",.1f", "tokens": ",.0f"}
_METHOD = (
    "Each figure is for one session, against the session that had the same task, with a 95% interval over "
    "the probes. These are leads and not verdicts: among so many intervals, one can miss zero by chance."
)


def labelled(arm: Arm) -> Arm:
    """Returns the arm with its name in words. A run of an earlier version has stored none."""
    if arm.null:
        label = "with an agent that does nothing"
    elif arm.freeze:
        label = f"with {_SWITCHED_OFF[arm.freeze.what]} off from turn {arm.freeze.at_turn}"
    else:
        label = "with nothing removed" if arm.name == BASELINE else f"without {_removed(arm)}"
    return arm.replace(label=label)


def _removed(arm: Arm) -> str:
    return arm.name.removeprefix("without-")


def ablation_blocks(ablation: Ablation) -> list[Block]:
    labels = {target.arm.name: labelled(target.arm).label for target in ablation.targets}
    # A rehearsal costs nothing.
    costs = [unit for unit in COSTS if any(target.means.get(unit) for target in ablation.targets)]
    rows = [
        [
            labels[target.arm.name],
            rate(target.count) + ZERO * bool(target.impossible),
            *(format(target.means[unit], _FORMS[unit]) if target.means else "-" for unit in costs),
        ]
        for target in ablation.targets
    ]
    header = ["Sessions", "Passed", *(f"Mean {unit}" for unit in costs)]
    return [
        *(Paragraph(_sentences(labels[each.target], each), "strong") for each in ablation.raw),
        *(Paragraph(_untouched(target)) for target in ablation.targets if target.arm.null and target.count.n),
        Table(header, rows, range(1, len(header))),
        *(Paragraph(text, "warning") for target in ablation.targets for text in _cautions(target)),
        *_contrast_blocks("The difference that each change made", ablation.raw, labels, costs),
        *_contrast_blocks("The lead over an agent that does nothing", ablation.null_adjusted, labels, ()),
        Paragraph(_METHOD, "quiet"),
    ]


def _sentences(label: str, contrast: Contrast) -> str:
    if not contrast.units:
        return f"{capitalized(label)}, no pair of sessions has been counted yet."
    passes = contrast.units["passes"]
    change = (
        f"sessions passed {abs(passes.mean) * 100:.0f} points {'more' if passes.mean > 0 else 'less'} often"
    )
    if passes.interval is None or passes.is_uniform:
        where = f"each of the {contrast.blocks} probes" if passes.is_uniform else "the one probe"
        said = f"{change if passes.mean else 'sessions passed just as often'} on {where}"
    else:
        said = change if passes.is_clear else "passes show no clear change"
        said += f" ({_ends('passes', passes)} points)"
    costs = [_cost(unit, contrast.units[unit].mean) for unit in COSTS if contrast.units[unit].is_clear]
    cost = f"A session took {joined(costs)}." if costs else "Cost shows no clear change."
    return f"{capitalized(label)}, {said}. {cost}"


def _cost(unit: str, mean: float) -> str:
    size = format(abs(mean), _FORMS[unit])
    if unit == "dollars":
        return f"${size} {'more' if mean > 0 else 'less'}"
    return f"{size} {'more' if mean > 0 else 'fewer'} {unit}"


def _untouched(null: Target) -> str:
    if not null.count.passes:
        return "An agent that does nothing passed no session, so every pass took some work."
    return (
        f"An agent that does nothing passed {null.count.passes} of {null.count.n}, so some passes are free."
    )


def _cautions(target: Target) -> Iterator[str]:
    label = capitalized(labelled(target.arm).label)
    if target.impossible:
        yield (
            f"{ZERO} {label}, {plural(target.impossible, 'probe')} cannot be passed at all, for lack of a "
            "file that the task needs. The differences include them."
        )
    if target.frozen is not None and target.frozen < target.count.n:
        yield (
            f"{label}, only {target.frozen} of {target.count.n} sessions lasted until that turn. "
            "Nothing was switched off in the rest."
        )


def _contrast_blocks(
    title: str, contrasts: Sequence[Contrast], labels: Mapping[str, str], costs: Sequence[str]
) -> list[Block]:
    rows = [
        [
            labels[contrast.target] if unit == "passes" else "",
            "passes, in points" if unit == "passes" else unit,
            _signed(unit, contrast.units[unit].mean),
            _ends(unit, contrast.units[unit]),
        ]
        for contrast in contrasts
        if contrast.units
        for unit in ("passes", *costs)
    ]
    table = Table(["Sessions", "Measure", "Difference", "95% interval"], rows, (2, 3))
    return [Heading(title), table] if rows else []


def _signed(unit: str, value: float) -> str:
    return points(value) if unit == "passes" else f"{value:+{_FORMS[unit]}}"


def _ends(unit: str, found: Difference) -> str:
    if found.interval is None:
        return "none from one probe"
    if found.is_uniform:
        return "alike on every probe"
    return f"{_signed(unit, found.interval.low)} to {_signed(unit, found.interval.high)}"


def next_blocks(result: RunResult, ablation: Ablation) -> list[Block]:
    steps = [Bullet(step) for step in _steps(result, ablation)]
    return [Heading("What to do next"), Bullets(steps)] if steps else []


def _steps(result: RunResult, ablation: Ablation) -> Iterator[str]:
    if not result.complete:
        yield "Run the same command again to finish. It buys only the sessions that are missing."
        return
    if result.run.mode == "rehearsal":
        yield "To measure a model, add --dry-run for the price, and then --live --ceiling-usd N."
        return
    if errors := sum(target.errors for target in ablation.targets):
        yield f"Add --retry-errors to run again the {plural(errors, 'session')} that ended in an error."
    for contrast in (each for each in ablation.raw if each.units):
        yield _advice(result.run.plan.arm(contrast.target), contrast)
    for null in (arm.name for arm in result.run.plan.arms if arm.null):
        if free := {r.session.probe for r in result.records if r.session.arm == null and r.outcome == "pass"}:
            yield f"Doing nothing passes {joined(sorted(free))}. Unless that is right, fix the grading."


def _advice(arm: Arm, contrast: Contrast) -> str:
    passes = contrast.units["passes"]
    if arm.freeze is None:
        layer, looks = _removed(arm), "useful" if passes.mean < 0 else "harmful"
        hint = f"The layer {layer} looks {looks}. " if passes.is_clear else ""
        command = command_line(["run", "--layer", layer, "--dry-run"])
        return f"{hint}To price a verdict on keeping {layer}, run `{command}`."
    what, turn = _SWITCHED_OFF[arm.freeze.what], arm.freeze.at_turn
    if passes.is_clear:
        then = (
            "still seem to help, so leave them on" if passes.mean < 0 else "seem to do harm, so try them off"
        )
        return f"From turn {turn} on, the {what} {then}. Confirm it with another --seed."
    return f"To tell whether the {what} matter from turn {turn} on, use more probes or more --repetitions."
