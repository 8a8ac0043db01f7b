"""Runs of any size, made up without running a session.

    run = made_up_run(probes=22, repetitions=2)                  # scenario 1 against scenario 0
    records = made_up_records(run, {"1": 0.9, "0": 0.4})         # enough for pure readers
    with open_store(folder) as store:
        save(store, run, records, calls=30)                      # with transcripts and changes

An arm passes exactly its rate, as near as its size allows. Use `replace` and `but` to bend a record.
"""

import json
import random
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.agents.registry import AGENTS
from harness.campaign.conditions import HOSTED, SCRIPT, Conditions
from harness.campaign.plan import Arm, Comparison, Plan, Session
from harness.campaign.records import Attempt, Offer, ProbeFacts, Record, Run, Tokens, Use, graded
from harness.campaign.tree import File, tree_digest
from harness.common.value import digest
from harness.store.ledger import nano
from harness.studies.audit.findings import AuditDetail
from harness.studies.final.table import TableLayout

ARMS = {"1": ("docs", "hooks", "mcp"), "0": ("docs",)}
OFFERS = {"hooks": Offer(hooks=("PreToolUse:Read",)), "mcp": Offer(servers=("notes",))}
ACTIONS = ("add_document", "move_document", "repair_check")
START = {"README.md": File(b"# A project\n\nThe old line.\n")}
CHANGE = {"README.md": File(b"# A project\n\nThe new line.\n")}
CREATED = 1_790_000_000.0


def conditions(mode):
    """Leaves unknown what a campaign would set, so that a made-up run suits any campaign."""
    return Conditions(
        agent="claude-code",
        agent_version=AGENTS["claude-code"].version,
        model="claude-sonnet-5",
        tools=None,
        caps=None,
        toolchain=None,
        upstream=HOSTED if mode == "live" else SCRIPT,
    )


def made_up_run(
    probes=6,
    repetitions=2,
    *,
    arms=ARMS,
    actions=ACTIONS,
    comparisons=None,
    set="tuning",
    mode="rehearsal",
    **plan,
):
    """`arms` gives each one's layers. By default the first is compared with the second."""
    names, ids = list(arms), [f"PROBE-p{number:02}" for number in range(probes)]
    sessions = tuple(
        Session(arm=arm, probe=probe, phrasing=1 + repetition % 2, repetition=repetition + 1)
        for repetition in range(repetitions)
        for probe in ids
        for arm in names
    )
    if comparisons is None:
        comparisons = [Comparison(treated=names[0], base=base) for base in names[1:2]]
    plan = Plan(
        **{
            "study": "scenario",
            "title": "A made-up run",
            "tier": "small",
            "seed": 0,
            "registered": "study" not in plan,
        }
        | plan,
        arms=tuple(Arm(name=name, layers=layers, scenario=name) for name, layers in arms.items()),
        sessions=sessions,
        comparisons=tuple(comparisons),
    )
    return Run(
        id=digest(plan, mode, set)[:10],
        mode=mode,
        plan=plan,
        sessions=tuple(digest(plan.seed, mode, set, session)[:16] for session in sessions),
        created=CREATED,
        probes={id: _facts(id, actions[n % len(actions)], set, n) for n, id in enumerate(ids)},
        actions=tuple(actions),
        offers={layer: OFFERS.get(layer, Offer()) for layers in arms.values() for layer in layers},
        plants={},
        conditions=conditions(mode),
        sandbox="bubblewrap",
        commit=digest("commit")[:40],
        **{name: digest(name) for name in ("build", "pin", "engine", "held_out")},
    )


def made_up_final(probes=6, repetitions=2, *, actions=ACTIONS, **shape):
    """A run of `final`: held-out probes, and a comparison for each action."""
    treated, base, *anchor = shape.get("arms", ARMS)
    ids = [f"PROBE-p{number:02}" for number in range(probes)]
    rows = [
        Comparison(treated=treated, base=base, label=action, probes=ids[row :: len(actions)])
        for row, action in enumerate(actions)
    ]
    layout = TableLayout(anchor=next(iter(anchor), None), layers={}, from_tuning=(), harm_only=(), kept=())
    own = {
        "set": "held-out",
        "study": "final",
        "opens_held_out": True,
        "detail": layout.model_dump(mode="json"),
    }
    return made_up_run(probes, repetitions, actions=actions, comparisons=rows, **own | shape)


def made_up_audit(layers, pairs, probes=6, **shape):
    """An audit of these layers, with sets that are drawn at random."""
    chance, ids = random.Random(0), [f"PROBE-p{number:02}" for number in range(probes)]
    arms, sessions = {}, []
    for number in range(pairs):
        drawn = {layer for layer in layers if chance.random() < 0.5}
        for on in (tuple(layer for layer in layers if (layer in drawn) == side) for side in (True, False)):
            name = arms.setdefault(on, f"set-{len(arms)}")
            sessions.append(
                Session(arm=name, probe=ids[number % probes], phrasing=1, repetition=number // probes + 1)
            )
    needs = [[one == other for other in layers] for one in layers]
    detail = AuditDetail(
        needs=needs, margin=0.1, session_usd=0.7, headroom_usd=0.6, budget_usd=300, idle={}, skipped={}
    )
    own = {"study": "audit", "factors": {layer: (layer,) for layer in layers}, "detail": detail.model_dump()}
    run = made_up_run(probes, 0, arms={name: on for on, name in arms.items()}, comparisons=(), **own | shape)
    plan = run.plan.replace(sessions=tuple(sessions))
    return run.replace(
        plan=plan, sessions=tuple(digest(session)[:16] for session in sessions), arguments=("audit",)
    )


def _facts(id, action, set, number):
    return ProbeFacts(
        action=action,
        set=set,
        expectation="patched",
        axes={"depth": ("near", "far")[number % 2]},
        moments=(),
        prompts=(f"Do the task of {id}.", f"Please do the task of {id}."),
        start=tree_digest(START),
        grader="grader",
    )


def made_up_records(run, rates=None):
    """A finished record for each session. An arm without a rate passes half."""
    chance, passing = random.Random(run.id), set()
    planned = list(zip(run.sessions, run.plan.sessions, strict=True))
    for arm in run.plan.arms:
        own = [id for id, session in planned if session.arm == arm.name]
        passing.update(chance.sample(own, round((rates or {}).get(arm.name, 0.5) * len(own))))
    records = []
    for id, session in planned:
        grade = graded(None, "the line is new") if id in passing else graded("wrong", "the line is not right")
        records.append(Record(id, session, _attempt(run, session, chance), grade, grade, 1))
    return records


def _attempt(run, session, chance):
    layers = run.plan.arm(session.arm).layers
    turns, called = chance.randint(8, 30) + len(layers), "mcp" in layers and session.repetition % 2
    return Attempt(
        run=run.id,
        started=run.created,
        seconds=turns * 4.5,
        turns=turns,
        tokens=Tokens(input=900, output=300 * turns, cache_read=20_000 * turns),
        cost_usd=0.03 * turns if run.mode == "live" else 0,
        delivered=True,
        use=Use(
            tool_calls=turns,
            hooks={"PreToolUse:Read": 3} if "hooks" in layers else {},
            mcp={"mcp__notes__find": 1} if called else {},
            layers={layer: int(called) if layer == "mcp" else 3 for layer in layers},
        ),
        agent=run.conditions.agent,
        model=run.conditions.model,
        agent_version=run.conditions.agent_version,
    )


def ended(record, reason, evidence="it went so"):
    """The record with another outcome: a reason, or None for a pass."""
    grade = graded(reason, evidence)
    return replace(record, grade=grade, raw=grade)


def pending(record):
    return Record(record.id, record.session)


def save(store, run, records, *, calls=3, log=None, change=CHANGE):
    """Sessions share up to 50 logs of `calls` tool calls each, or all have `log`."""
    store._db.execute("PRAGMA synchronous = OFF")
    content = store.content
    content.put_tree(START)
    logs = [log] if log is not None else [made_up_log(calls, seed) for seed in range(min(50, len(records)))]
    names, changed = [content.put_log(one) for one in logs], content.put_tree(change)
    store.save_run(run)
    for index, record in enumerate(records):
        if record.attempt is None:
            continue
        attempt = record.attempt.replace(log=names[index % len(names)], change=changed)
        store.add_attempt(record.id, 1, attempt, final=True)
        if attempt.cost_usd:
            entry = (attempt.started, attempt.run, run.plan.tier, record.id, nano(attempt.cost_usd))
            store._db.execute("INSERT INTO ledger (at, run, tier, session, amount) VALUES (?,?,?,?,?)", entry)
        if record.raw != record.grade:
            store.add_grade(record.id, 1, "an earlier grader", record.raw)
        if record.grade:
            store.add_grade(record.id, 1, run.probes[record.session.probe].grader, record.grade)
    return run


def made_up_log(calls, seed=0):
    """Reads of 20 to 200 lines of real code and prose, so that it compresses as a real one does."""
    chance, lines, steps = random.Random(seed), _example_lines(), []
    for _ in range(calls):
        first = chance.randrange(len(lines) - 200)
        result = "\n".join(lines[first : first + chance.randint(20, 200)])
        steps.append(("Read", {"file_path": f"/workspace/notes/{first}.md"}, result))
    return log_of(steps, hook="Read the ruling first.", message="I changed the line.")


def log_of(calls, *, hook, message):
    """A stream with one hook firing, each (tool, input, result), and a final message."""
    events = [
        {"type": "system", "subtype": "init"},
        {
            "type": "system",
            "subtype": "hook_response",
            "hook_name": "UserPromptSubmit",
            "stdout": hook,
            "exit_code": 0,
        },
    ]
    for number, (name, arguments, result) in enumerate(calls):
        use = {"type": "tool_use", "id": f"call{number}", "name": name, "input": arguments}
        back = {"type": "tool_result", "tool_use_id": use["id"], "content": result}
        events.append({"type": "assistant", "message": {"id": f"turn{number}", "content": [use]}})
        events.append({"type": "user", "message": {"content": [back]}})
    events.append({"type": "assistant", "message": {"id": "last", "content": message}})
    events.append({"type": "result", "result": message})
    return "".join(f"{json.dumps(event)}\n" for event in events).encode()


@cache
def _example_lines():
    files = sorted((Path(__file__).parents[2] / "scenarios").rglob("*"))
    return [line for f in files if f.suffix in (".py", ".md") for line in f.read_text().splitlines()]
