"""Fills the template. Its style and script go inside it, and its policy forbids every request."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.campaign.campaign import Campaign
from harness.common.text import plural
from harness.report import overview, sections, why_blocks
from harness.report.answers import comparison_text, stratified_beside, warnings_for
from harness.report.page.forest import scale_for
from harness.report.page.packing import pack
from harness.report.sessions import WITHHELD, SessionReader
from harness.report.showing import arm_blocks, has_rates, study_blocks
from harness.report.text import arm_title, day, dollars, points, printable, span
from harness.store.store import Store
from harness.studies.reading import RunResult
from harness.studies.tallies import by_action


def page(store: Store, run_result: RunResult, campaign: Campaign | None = None) -> str:
    """With the campaign, the diagnosis can price its next question before any live session."""
    run, sessions = run_result.run, SessionReader(store, run_result.run)
    closed = any(map(sessions.is_closed, run_result.records))
    rows = [
        (comparison_text(run, result), stratified_beside(run, result)) for result in run_result.comparisons
    ]
    script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.js", "page.css"))
    return (
        _environment()
        .get_template("page.html")
        .render(
            run=run,
            run_result=run_result,
            marks=warnings_for(run_result),
            rows=rows,
            compact=len(rows) > overview.MOST_SENTENCES,
            no_comparison=overview.NO_COMPARISON,
            legend=overview.LEGEND,
            scale=scale_for(i for one, beside in rows for i in (one.result.interval, beside)),
            arms={arm.name: arm_title(run, arm.name) for arm in run.plan.arms},
            arm_blocks=arm_blocks(run_result),
            notices=[*overview.use_blocks(run_result), *overview.caveat_blocks(run_result)],
            grids=by_action(run_result),
            has_rates=has_rates(run_result),
            study=study_blocks(store, run_result),
            costs=sections.cost_blocks(run_result),
            uptake=sections.uptake_blocks(run_result),
            trust=sections.trust_blocks(run_result),
            diagnosis=[] if closed else why_blocks.diagnosis_blocks(store, run_result, campaign),
            packed=pack(sessions, run_result.records),
            withheld=WITHHELD,
            impossible=overview.IMPOSSIBLE,
            style=Markup(style),
            script=Markup(script),
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"day": day, "dollars": dollars, "plural": plural, "points": points, "span": span}
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment
