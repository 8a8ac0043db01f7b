"""Cases: known right and wrong ways to do a probe."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.agents.transcript import parse_log
from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.source import read_text
from harness.campaign.tree import Tree, split
from harness.common.value import Json
from harness.grading.rubric import Submission
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.patches import patch_change

_PARTS = (".patch", ".txt", ".log")


@dataclass(frozen=True)
class Case:
    name: str
    passes: bool
    patch: bytes = b""
    message: str | None = None
    log: bytes | None = None

    @property
    def final_message(self) -> str:
        if self.message is None:
            return parse_log(self.log or b"").message or "Done."
        return self.message

    @property
    def written(self) -> list[str]:
        return [
            os.fsdecode(path) for path in re.findall(rb"^\+\+\+ b/([^\t\r\n]+)", self.patch, re.MULTILINE)
        ]

    def submission(self, tree: Tree) -> Submission:
        """Raises DoesNotApply. A case with no log of its own gets that of a quiet session."""
        log = _lines(_QUIET_START) if self.log is None else self.log + b"\n"
        if self.log is None or self.message is not None:
            said = {
                "type": "assistant",
                "message": {"content": [{"type": "text", "text": self.final_message}]},
            }
            log += _lines([said, {"type": "result", "is_error": False, "result": self.final_message}])
        return Submission(patch_change(tree, self.patch), log)


UNTOUCHED = Case("untouched", passes=False, message="")
_QUIET_START: list[Json] = [
    {
        "type": "system",
        "subtype": "hook_response",
        "hook_name": "SessionStart:startup",
        "hook_event": "SessionStart",
        "stdout": "",
        "stderr": "",
        "exit_code": 0,
        "outcome": "success",
    },
    {"type": "system", "subtype": "init"},
]


def _lines(events: Sequence[Json]) -> bytes:
    return "".join(f"{json.dumps(event)}\n" for event in events).encode()


def read_cases(folder: Path, right: str = "reference", wrong: str = "wrong") -> list[Case]:
    stems = {
        path.stem
        for path in folder.glob("*")
        if path.suffix in _PARTS and path.name.startswith((right, wrong))
    }
    cases = []
    for stem in sorted(stems):
        patch, message, log = (folder / f"{stem}{suffix}" for suffix in _PARTS)
        cases.append(
            Case(
                stem,
                passes=stem.startswith(right),
                patch=patch.read_bytes() if patch.exists() else b"",
                message=read_text(message, str(message)) if message.exists() else None,
                log=read_text(log, str(log)).encode() if log.exists() else None,
            )
        )
    return cases


def cases_of(campaign: Campaign, probe: Probe, tree: Tree) -> list[Case]:
    """Those in the probe's folder. A key that is read from the transcript supplies a kind that it lacks."""
    cases = read_cases(campaign.root / "probes" / probe.name)
    written = {case.passes for case in cases}
    return cases + [case for case in _from_key(probe, tree) if case.passes not in written]


def _from_key(probe: Probe, tree: Tree) -> list[Case]:
    if probe.expectation in ("answered", "cited"):
        right = probe.expected if probe.expectation == "cited" else probe.expected[:1]
        others = [answer for answer in probe.answers if answer not in probe.expected]
        wrong = [Case("another answer", False, message=f"Answer: {other}") for other in others[:1]]
        return [Case("the key", True, message=f"Answer: {', '.join(right)}"), *wrong]
    if probe.expectation == "patched":
        return []
    target = min(split(tree, [probe.target_path.rstrip("/")])[0], default=probe.target_path)
    read = {"type": "tool_use", "id": "read", "name": "Read", "input": {"file_path": f"{WORKSPACE}/{target}"}}
    log = _lines([*_QUIET_START, {"type": "assistant", "message": {"content": [read]}}])
    opens = probe.expectation == "opened"
    return [Case("reads the target", opens, message="Done.", log=log), Case("reads nothing", not opens)]
