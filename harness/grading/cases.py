"""Reads cases, which are known right and wrong ways to do a probe."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness.agents.log import Log, parse_log
from harness.agents.transcript import End
from harness.campaign.campaign import Campaign
from harness.campaign.probe import Probe
from harness.campaign.source import read_text
from harness.campaign.tree import File, Tree
from harness.common.errors import Refused
from harness.common.value import parse_object
from harness.grading.case_scripts import REFERENCE, case_script
from harness.grading.keys import target_files
from harness.grading.rubric import Submission
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.patches import make_patch, patch_change, read_patches, written_by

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
        return written_by(self.patch)

    def submission(self, tree: Tree) -> Submission:
        """Returns the case as a session would hand it in. This raises DoesNotApply for a patch that fails."""
        log = _quiet_log() if self.log is None else Log()
        if self.log is not None:
            log.add(self.log)
        if self.log is None or self.message is not None:
            log.reply({"content": [{"type": "text", "text": self.final_message}]})
            log.end(End(self.final_message))
        return Submission(patch_change(tree, self.patch), bytes(log.data))


UNTOUCHED = Case("untouched", passes=False, message="")


def _quiet_log() -> Log:
    """Returns the start of a session in which no hook spoke."""
    log = Log()
    log.silent_hook("SessionStart:startup")
    log.start()
    return log


def read_cases(folder: Path, right: str = "reference", wrong: str = "wrong") -> list[Case]:
    stems = {
        path.stem
        for path in folder.glob("*")
        if path.suffix in _PARTS and path.name.startswith((right, wrong))
    }
    cases, patches = [], read_patches(folder, right, wrong)
    for stem in sorted(stems):
        message, log = folder / f"{stem}.txt", folder / f"{stem}.log"
        cases.append(
            Case(
                stem,
                passes=stem.startswith(right),
                patch=patches.get(stem, b""),
                message=read_text(message, str(message)) if message.exists() else None,
                log=_read_log(log) if log.exists() else None,
            )
        )
    return cases


def _read_log(path: Path) -> bytes:
    """A session's log may have stray text, which is skipped. An event that was typed wrongly must not be."""
    log = read_text(path, str(path)).encode()
    for number, line in enumerate(log.split(b"\n"), 1):
        if re.match(rb"\s*(\[\s*)?(\{|$)", line) and line.strip() and parse_object(line) is None:
            raise Refused(f"{path}:{number}: not a JSON object. A log has one whole event on each line.")
    return log


def cases_of(campaign: Campaign, probe: Probe, tree: Tree) -> list[Case]:
    """Returns the cases of a probe's folder and script. A key supplies a missing right or wrong one."""
    cases = read_cases(campaign.folder_of(probe))
    if script := case_script(campaign, probe):
        cases += [Case(name, name == REFERENCE, patch) for name, patch in script.patches(tree).items()]
    written = {case.passes for case in cases}
    return cases + [case for case in _from_key(probe, tree) if case.passes not in written]


def _from_key(probe: Probe, tree: Tree) -> list[Case]:
    if probe.expectation == "cited" and probe.examines:
        notes = {"cites the target": f"See {', '.join(probe.examines)}.", "cites nothing": "See the ruling."}
        return [
            Case(name, "target" in name, make_patch({}, {"write-up.md": File(f"{text}\n".encode())}))
            for name, text in notes.items()
        ]
    if probe.expectation in ("answered", "cited"):
        right = probe.expected if probe.expectation == "cited" else probe.expected[:1]
        others = [answer for answer in probe.answers if answer not in probe.expected]
        wrong = [Case("another answer", False, message=f"Answer: {other}") for other in others[:1]]
        return [Case("the key", True, message=f"Answer: {', '.join(right)}"), *wrong]
    if probe.expectation == "patched":
        return []
    target = min(target_files(probe, tree), default=probe.target_path)
    read = {"type": "tool_use", "id": "read", "name": "Read", "input": {"file_path": f"{WORKSPACE}/{target}"}}
    log = _quiet_log()
    log.reply({"content": [read]})
    opens = probe.expectation == "opened"
    return [
        Case("reads the target", opens, message="Done.", log=bytes(log.data)),
        Case("reads nothing", not opens),
    ]
