"""Remembers which probes passed their trials, for as long as nothing that the trials read has changed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from harness.campaign.campaign import Campaign
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import File
from harness.checks.checker import Checker
from harness.checks.findings import Finding, failures_in
from harness.common.value import Value, digest
from harness.grading.rubric import example_root
from harness.workspace.git import GitFailed, git
from harness.workspace.pin import tree_folder


class ProbeResult(Value):
    findings: tuple[Finding, ...]
    cases: int
    impossible: tuple[str, ...]
    """The arms in which no reference can pass."""


class _Memory(Value):
    inputs: str
    probes: dict[str, dict[str, ProbeResult]] = Field(default_factory=dict)
    """Each probe's results, by a digest of what was asked."""


class PassedProbes:
    def __init__(self, checker: Checker, arms: Sequence[Arm]) -> None:
        self._file = checker.folder / "passed.json"
        self._inputs = _inputs(checker)
        self._question = digest(arms, checker.is_brief)
        self._known = self._load()

    def get(self, probe: Probe) -> ProbeResult | None:
        return self._known.probes.get(probe.id, {}).get(self._question)

    def save(self, results: Mapping[str, ProbeResult]) -> None:
        """A failure also takes back the probe's other passes, since a briefer check may have been lucky."""
        memory = self._load()
        for id, result in results.items():
            others = memory.probes.pop(id, {})
            if not failures_in(result.findings):
                memory.probes[id] = others | {self._question: result}
        self._file.parent.mkdir(exist_ok=True)
        self._file.write_text(memory.model_dump_json(), encoding="utf-8")

    def _load(self) -> _Memory:
        # A file that was cut short is no JSON, and the trials run again.
        with suppress(FileNotFoundError, ValidationError):
            if (memory := _Memory.model_validate_json(self._file.read_bytes())).inputs == self._inputs:
                return memory
        return _Memory(inputs=self._inputs)


def _inputs(checker: Checker) -> str:
    campaign = checker.context.campaign
    return digest(
        checker.salt,
        checker.context.builder.digest,
        campaign.probes,
        _start_commits(campaign),
        {
            str(path): (File(path.read_bytes()).digest, os.access(path, os.X_OK))
            for path in _material(campaign)
        },
    )


def _start_commits(campaign: Campaign) -> str:
    """Returns the commits that the probes' starts name today. A branch or a tag can move."""
    starts = "".join(f"{probe.start}^{{commit}}\n" for probe in campaign.probes.values() if probe.start)
    with suppress(GitFailed):
        return git(tree_folder(campaign), "cat-file", "--batch-check", input=starts.encode()).decode()
    return ""


def _material(campaign: Campaign) -> Iterator[Path]:
    """Yields the files of the probes and their oracles. The pin lacks those that git ignores."""
    config = campaign.config
    sources = {config.probes, *([config.case_scripts.folder] if config.case_scripts else [])}
    for oracle in config.oracles.values():
        sources |= {*oracle.holds.values(), *filter(None, [oracle.tests])}
    built_in = sorted(example_root().glob("oracles/*.py"))
    waiting, seen = [*built_in, *(campaign.root / source for source in sorted(sources))], set[Path]()
    for path in waiting:
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            seen.add(path.resolve())
            waiting += sorted(path.iterdir())
