"""A new probe as a value, and its entry into a campaign."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.authoring.writing import flow, with_additions, writing
from harness.campaign.campaign import Campaign, load_campaign
from harness.campaign.config import HELD_OUT, PROBES, Config, Oracle
from harness.campaign.probe import Expectation
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.common.value import digest

_NAME = re.compile(r"[A-Za-z0-9](?:[\w-]{0,78}[A-Za-z0-9])?", re.ASCII)

_PHRASINGS = (
    "TODO: the task, as you would give it to a colleague. Name no skill, hook or tool.",
    "TODO: the same task in other words.",
)
_TEST = '''\
"""The agent never sees this file. It runs on the agent's work, at the root of the project."""


def test_the_task_is_done():
    raise AssertionError("TODO: assert what a right solution does")
'''
_ANSWERS = (
    "```yaml\nanswers: [right, wrong]  # every answer that a session might give\nexpected: [right]\n```"
)


@dataclass(frozen=True)
class ProbeSlot:
    """Where a probe goes."""

    name: str
    action: str
    set: str
    probes: str = PROBES
    """The campaign's folder of probes."""

    @property
    def folder(self) -> str:
        """The folder of its cases."""
        return f"{self.probes}/{self.name}"

    @property
    def file(self) -> str:
        return f"{self.folder}.md"

    @property
    def id(self) -> str:
        return f"PROBE-{self.name}"

    def held(self, path: str) -> str:
        """Returns the path of a held copy. Its suffix keeps the project's pytest and linters away from it."""
        return f"{self.folder}/held/{path}.held"


@dataclass(frozen=True)
class Draft:
    slot: ProbeSlot
    expectation: Expectation
    phrasings: Sequence[str]
    target: str
    key: str
    start: str | None = None
    oracle: dict[str, Any] | None = None
    files: Tree = field(default_factory=dict)
    commit: str | None = None
    writer: str | None = None
    """The model that wrote its phrasings, if one did."""

    @property
    def document(self) -> str:
        front = {"id": self.slot.id, "action": self.slot.action, "expectation": self.expectation}
        if self.oracle:
            front["oracle"] = f"{'test' if 'parser' in self.oracle else 'command'}:{self.slot.name}"
        if self.start:
            front["start"] = self.start
        if self.commit:
            front |= {"commit": self.commit} | _authorship(self.phrasings, self.writer)
        head = "".join(f"{key}: {flow(value)}\n" for key, value in front.items())
        return (
            f"---\n{head}---\n\n{_task(self.phrasings)}## Target\n\n{self.target}\n\n## Key\n\n{self.key}\n"
        )


def _task(phrasings: Sequence[str]) -> str:
    return "## Task\n\n" + "".join(f"### Phrasing {n}\n\n{text}\n\n" for n, text in enumerate(phrasings, 1))


def _authorship(phrasings: Sequence[str], writer: str | None) -> dict[str, str]:
    return {"written_by_model": writer} if writer else {"drafted": task_digest(phrasings)}


def task_digest(phrasings: Sequence[str]) -> str:
    return digest([text.split() for text in phrasings])[:12]


def with_task(document: str, phrasings: Sequence[str], writer: str) -> str:
    """Returns a mined probe's document with a model's phrasings in place of its own."""
    document = re.sub(r"(?m)^drafted:.*$", lambda _: f"written_by_model: {flow(writer)}", document, count=1)
    return re.sub(r"(?ms)^## Task\n.*(?=^## Target\n)", lambda _: _task(phrasings), document, count=1)


def free_slot(campaign: Campaign, name: str, action: str | None, set: str, usual_action: str) -> ProbeSlot:
    name, config = name.removeprefix("PROBE-"), campaign.config
    if not _NAME.fullmatch(name) or name.lower() == "readme":
        raise Refused(
            f"`{name}` cannot name a probe. Use up to 80 letters, digits and hyphens, as in `empty-input`."
        )
    slot = ProbeSlot(name, action or next(iter(config.actions), usual_action), set, config.probes)
    for path in (slot.file, slot.folder):
        if os.path.lexists(campaign.root / path):
            raise Refused(f"{path} exists already. Give the probe another name.")
    if slot.id in campaign.probes or name in config.oracles:
        raise Refused(f"The campaign has a probe or an oracle named {name} already. Give another name.")
    if config.actions and slot.action not in config.actions:
        raise Refused(f"There is no action `{slot.action}`. {nearest(slot.action, config.actions)}")
    if set == HELD_OUT and config.frozen:
        raise Refused("The held-out set is frozen. Add the probe to the tuning set.")
    return slot


def add_probe(campaign: Campaign, draft: Draft) -> Campaign:
    """Writes it and registers it, or does nothing."""
    path, slot = campaign.root / campaign.source.name, draft.slot
    oracle = [(["oracles"], {slot.name: draft.oracle})] if draft.oracle else []
    data = with_additions(path, [(["sets", slot.set], [slot.id]), *oracle])
    _require_only_added(campaign, data.decode("utf-8-sig"), draft)
    files = {**draft.files, slot.file: File(draft.document.encode())}
    with writing(campaign.root, files, {campaign.source.name: data}):
        return load_campaign(campaign.root)


def _require_only_added(campaign: Campaign, text: str, draft: Draft) -> None:
    before, name, slot = campaign.config, campaign.source.name, draft.slot
    sets: Mapping[Any, tuple[str, ...]] = before.sets
    wanted = before.replace(
        sets={**sets, slot.set: (*sets.get(slot.set, ()), slot.id)},
        oracles=before.oracles | ({slot.name: Oracle.model_validate(draft.oracle)} if draft.oracle else {}),
    )
    try:
        if Source(text, name).into(Config).model_dump() == wanted.model_dump():
            return
    except Refused:
        pass
    raise Refused(
        f"{name} cannot be added to without changing something else, so nothing was written. "
        "End `sets` and `oracles` with a plain entry, not an alias, and try again."
    )


def scaffold(slot: ProbeSlot, expectation: Expectation) -> tuple[Draft, list[str]]:
    """Returns the draft, and what is left to do."""
    document = slot.file
    steps = [f"Write the task, twice, in {document}."]
    if expectation in ("answered", "cited"):
        draft = Draft(slot, expectation, _PHRASINGS, "Where the answer is to be found.", _ANSWERS)
        return draft, [*steps, "List the possible answers, and the expected ones, under `## Key`."]
    if expectation != "patched":
        draft = Draft(slot, expectation, _PHRASINGS, "`path/to/the/file`", "The session's tool calls decide.")
        return draft, [*steps, "Name the file under `## Target`."]
    test = f"tests/test_{slot.name.replace('-', '_')}_held.py"
    oracle = {"command": f"python -m pytest {test}", "parser": "pytest", "holds": {test: slot.held(test)}}
    files = {slot.held(test): File(_TEST.encode())}
    draft = Draft(
        slot, expectation, _PHRASINGS, "What the task is about.", "The held test passes.", None, oracle, files
    )
    return draft, [
        *steps,
        f"Write the test in {slot.held(test)}.",
        f"Save a right solution with `git diff -- FILES > {slot.folder}/reference.patch`, then undo it.",
    ]
