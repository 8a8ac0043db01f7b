"""A small campaign with both phases, and made-up results for any plan of it."""

import itertools

from harness.campaign.plan import Edit
from harness.common.value import digest
from harness.results.result import load_result
from harness.runner.context import builder_for
from harness.studies.study import Size
from harness.studies.tune.decision_log import record_decision
from harness.studies.tune.plans import confirm_plan
from harness.studies.tune.variant import BaseState, Variant
from tests.support.fake_api import say
from tests.support.made_up_runs import conditions, made_up_records, made_up_run, save
from tests.support.project import small_project, solve

HINT = ".claude/hooks/hint.sh"
_CLOCK = itertools.count(1)


def tuned_project(root, probes=2, held_out=2):
    """The hook has the variants `good` and `null`. The final comparison is scenario 3 against 0."""
    project = small_project(root, probes, held_out)
    project.configure(
        tune={"layers": ["hook", "skill"], "screen": 2, "confirm": 10, "measure": 10},
        final={
            "treated": 3,
            "base": 0,
            "sessions": 10,
            "anchor": 2,
            "anchor_sessions": 2,
            "from_tuning": [1],
        },
    )
    return project.write(
        {f".headwater/variants/{name}/hooks/hint.sh": f"echo A {name} hint.\n" for name in ("good", "null")}
    ).commit()


def builder_of(project):
    campaign = project.campaign
    return builder_for(campaign)


def variant(name, path=HINT, layer="hook"):
    edit = Edit(path=path, data=name.encode(), layer=layer)
    return Variant(name=name, layer=layer, edits=(edit,), replaces={path: None})


def run_of(campaign, plan, **changes):
    """A run of the plan, later than all before it. Sessions of the same arm, draw and purpose are shared."""
    model = made_up_run(1, 1)
    (facts,) = model.probes.values()
    arms = {arm.name: digest(sorted(arm.layers), arm.edits) for arm in plan.arms}
    return model.replace(
        id=digest(plan)[:10],
        plan=plan,
        sessions=tuple(digest(plan.seed, arms[s.arm], s.pair, s.purpose)[:16] for s in plan.sessions),
        created=model.created + next(_CLOCK),
        probes={
            id: facts.replace(action=campaign.probes[id].action, set=campaign.set_of(id))
            for id in plan.probes
        },
        actions=tuple(campaign.actions),
        offers={name: model.offers.get(name, model.offers["docs"]) for name in campaign.config.layers},
        **{"conditions": conditions(changes.get("mode", "rehearsal"))} | changes,
    )


def recorded(store, run, rates=None):
    """Saves a result for each session that has none, and reads the run."""
    fresh = {record.id for record in store.records(run) if record.attempt is None}
    save(store, run, [record for record in made_up_records(run, rates) if record.id in fresh], log=b"")
    return load_result(store, run)


def confirmed(campaign, store, own, rate, *, kept=(), seed=0, sessions=20, override=None):
    """A confirmation against a best that passes 30%, with its decision entered."""
    state = store.content.put_tree({})
    plan = confirm_plan(campaign, own, kept, Size(seed=seed, sessions=sessions), BaseState(state, state))
    run_result = recorded(store, run_of(campaign, plan), {own.name: rate, "best": 0.3})
    record_decision(store, run_result, override)
    return run_result


def note_project(root):
    """A quick campaign with both phases, for the api agent. Its layer `note` has the variant `better`."""
    files = {"note/CLAUDE.md": "Be brief.\n", ".headwater/variants/better/CLAUDE.md": "Be brief. MARKED\n"}
    return (
        small_project(root, probes=1, held_out=1)
        .write(files)
        .configure(
            agent={"name": "api"},
            layers={"skill": None, "hook": None, "note": {"files": {"CLAUDE.md": "note/CLAUDE.md"}}},
            scenarios={2: {"layers": ["docs", "note"]}, 3: None},
            tune={"layers": ["note"], "screen": 1, "confirm": 10, "measure": 1},
            final={"treated": 2, "base": 1, "sessions": 1},
        )
        .commit()
    )


def solve_if_marked(request):
    """A model that only the variant `better` helps."""
    return solve(request) if "MARKED" in request.text else say("I could not.")
