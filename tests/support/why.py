"""Made-up records, and a project with a question in it, for the studies that say why."""

import json
from pathlib import Path

import yaml

from harness.campaign.records import Attempt, Grade, Offer, ProbeFacts, Record, Run
from tests.support.made_up_runs import conditions
from tests.support.project import probe_text, small_project

RULE = "The archive is kept in the north room."
NOTES = f"""# Notes

## Storage

{RULE}
The kettle is descaled every other week.

## Visitors

Guests sign the book at the front desk.
Bicycles stand in the yard,
behind the gate.
"""
ROOMS = ["north", "south", "east"]


def question(id, task="Which room holds the archive?", answers=ROOMS, expectation="answered", **front):
    key = f"```yaml\n{yaml.safe_dump({'answers': answers, 'expected': answers[:1]})}```"
    return probe_text(id, task, action="ask", expectation=expectation, key=key, **front)


def asking_project(root):
    """PROBE-room asks where the archive is, and docs/notes.md says. PROBE-p2 is held out."""
    project = small_project(root, probes=1, held_out=1)
    files = {"docs/notes.md": NOTES, "probes/room.md": question("PROBE-room")}
    files |= {"probes/room/reference.txt": "Answer: north\n", "probes/room/wrong.txt": "Answer: south\n"}
    return project.write(files).configure(sets={"tuning": ["PROBE-p1", "PROBE-room"]})


def span(text, file="docs/notes.md", **more):
    return {"file": file, "text": text, **more}


def write_frame(project, spans=(), **changes):
    frame = {
        "scenario": 1,
        "inputs": ["PROBE-room"],
        "spans": {
            "rule": span(RULE),
            "kettle": span("The kettle is descaled every other week."),
            "guests": span("Guests sign the book at the front desk."),
            "bicycles": span("Bicycles stand in the yard, behind the gate."),
        }
        | dict(spans),
        "anchors": ["rule"],
    } | changes
    project.write({"frame.yml": yaml.safe_dump(frame, sort_keys=False)})
    return project.root / "frame.yml"


def record(session, reason=None, answer=None, id=None, **attempt):
    grade = Grade(reason=reason, evidence="made up", answer=answer)
    ending = grade if reason in ("turn-cap", "api-outage", "not-delivered") else None
    attempt = Attempt(ending=ending, delivered=reason != "not-delivered", **attempt)
    return Record(
        id or f"{session.arm}/{session.probe}/{session.repetition}", session, attempt, grade, grade, 1
    )


def run_of(plan, ids, *, id="run", set="tuning", offers=None, mode="live", created=0):
    facts = ProbeFacts(
        action="write", set=set, expectation="patched", axes={}, moments=(), prompts=(), start="", grader="g"
    )
    blank = dict.fromkeys(("sandbox", "build", "pin", "engine", "held_out"), "")
    return Run(
        id=id,
        mode=mode,
        plan=plan,
        sessions=tuple(ids),
        created=created,
        probes=dict.fromkeys(plan.probes, facts),
        actions=("write",),
        offers={layer: Offer() for arm in plan.arms for layer in arm.layers} | (offers or {}),
        plants={},
        conditions=conditions(mode),
        commit=None,
        **blank,
    )


def with_server(project):
    """Scenario 5 adds the layer `desk`, whose one tool is mcp__desk__ask."""
    servers = {"mcpServers": {"desk": {"command": "python", "args": ["desk.py"]}}}
    code = Path(__file__).with_name("tiny_server.py").read_text()
    return project.write(
        {"layers/desk/desk.py": code, "layers/desk/mcp.json": json.dumps(servers)}
    ).configure(
        layers={"desk": {"files": {"desk.py": "layers/desk/desk.py", ".mcp.json": "layers/desk/mcp.json"}}},
        scenarios={5: {"base": 1, "layers": ["docs", "desk"]}},
    )
