"""Fuzzes one of the readers that we wrote. Each input must give a result, or an error of ours, in time.

    uv pip install atheris
    python -m benchmarks.fuzz READER [-max_total_time=60]

It exits with an error at the first other exception, and saves that input in the working folder.
"""

import asyncio
import json
import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import yaml

with atheris.instrument_imports(include=["harness"]):
    from harness.agents.claude_code.discovery import find_layers
    from harness.agents.log import parse_log
    from harness.authoring.init.dependencies import python_needs
    from harness.campaign.campaign import load_campaign
    from harness.campaign.probe import parse_probe, shelved_id
    from harness.campaign.tree import File
    from harness.common.errors import Refused
    from harness.gateway import wire
    from harness.gateway.meter import Meter
    from harness.gateway.model import ResponseLost
    from harness.gateway.prices import Prices
    from harness.gateway.request import MESSAGES, checked
    from harness.gateway.view import ModelView
    from harness.grading.answers import read_answer, read_citations
    from harness.grading.answers.names import other_names
    from harness.grading.answers.turns import session_answer, task_message
    from harness.grading.runners import RUNNERS
    from harness.grading.runners.junit import results_in
    from harness.grading.runners.protocol import Execution, grade_listed, merged
    from harness.report.sessions import shown_steps
    from harness.sandbox.command import Finished
    from harness.studies.attribute.frame import read_frame
    from harness.studies.trigger.prompts import read_prompts
    from harness.workspace.layout import Wanted
    from harness.workspace.python_project import locked_versions

from benchmarks import fuzz_seeds as seeds
from tests.support.project import ROOT

_BODY = {"model": seeds.MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}
_ODD_VALUES = (None, True, -1, 1e400, 10**400, "", "\ud800", "\0", "a b", [], [[]], [None], {}, {"type": {}})
_MOST_BYTES = 1 << 16
_LOOP, _PRICES = asyncio.new_event_loop(), Prices({})
_VIEW = ModelView("a" * 40, "0" * 64, None, ())
_SCRATCH = tempfile.TemporaryDirectory()
_FOLDER = Path(_SCRATCH.name)
(_FOLDER / ".git").mkdir()
_RECORDS = ["DR-1", "DR-3", "DR-7", "none"]
_NAMES = other_names(_RECORDS, {"docs/0007-retry.md": File(b"---\nid: DR-7\n---\n")})


def text(data):
    return data.decode(errors="replace")


def saved(data, name):
    (path := _FOLDER / name).parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def probe(data):
    shelved_id(text(data), "probe.md")
    found = parse_probe(text(data), "probe")
    assert found.prompt(1) and set(found.expected) <= set(found.answers)


def campaign(data):
    saved(data, ".headwater/probe.yml")
    found = load_campaign(_FOLDER)
    assert {*found.config.usable, *found.tuned_layers} <= found.config.layers.keys()


def frame(data):
    found, _ = read_frame(saved(data, "frame.yml"))
    assert set(found.anchors) <= found.spans.keys()


def prompts(data):
    assert read_prompts(saved(data, "prompts.json"), "prompts.json")


def set_up(data):
    """The first line names one file of a repository, and the rest replaces it."""
    name, _, content = data.partition(b"\n")
    if (path := text(name)) in seeds.REPOSITORY:
        tree = {at: File(own) for at, own in (seeds.REPOSITORY | {path: content}).items()}
        find_layers(tree, _FOLDER, _FOLDER, Wanted(parts=len(data) % 2 == 0))
        python_needs(tree)
        locked_versions(tree["uv.lock"].text, "uv.lock")


def log(data):
    transcript = parse_log(data)
    shown_steps(transcript)
    task_message(transcript)
    assert set(session_answer(transcript, _RECORDS, _NAMES, several=len(data) % 2 == 0)) <= set(_RECORDS)


def stream(data):
    for read in (Meter.read_lines, Meter.read_whole):
        meter = Meter(checked(MESSAGES, "", {}, _BODY))
        meter.billable = True
        with suppress(ResponseLost):
            read(meter, data)
            if meter.complete:
                wire.events(_VIEW.for_agent(wire.message_in(data, streamed=read is Meter.read_lines)))
        cost = meter.cost(_PRICES, 1.0)
        assert 0 <= cost.spent_usd <= cost.at_most_usd < float("inf")


def report(data):
    merged(results_in(data))
    execution = Execution("test", Finished(len(data) % 2, data, data, False, False), seeds.MARK)
    for name in ("pytest", "cargo-test", "go-test"):
        runner = RUNNERS[name]
        found = _LOOP.run_until_complete(runner.report(None, execution))
        grade = runner.grade(found, execution, seeds.HELD)
        assert grade.reason or "failed" not in found.results.values()
        assert grade_listed(found, execution, ["a"]).reason or found.results["a"] == "passed"


def answer(data):
    for answers in (_RECORDS, ["yes", "no", "14 days", "14", "docs/retry.md"]):
        assert read_answer(text(data), answers) in (None, *answers)
        assert set(read_citations(text(data), answers) or ()) <= set(answers)


READERS = {
    probe: (seeds.PROBES, "campaign/probe.py"),
    campaign: (seeds.CAMPAIGNS, "campaign/c*.py"),
    frame: (seeds.FRAMES, "studies/attribute/frame.py"),
    prompts: (seeds.PROMPTS, "studies/trigger/prompts.py"),
    set_up: (seeds.SET_UP, "agents/claude_code/*.py"),
    log: (seeds.LOGS, "agents/[lt]*.py"),
    stream: (seeds.STREAMS, "gateway/[mw]*.py"),
    report: (seeds.REPORTS, "grading/runners/*.py"),
    answer: (seeds.ANSWERS, "grading/answers/*.py"),
}
"""Each reader's seeds, and the source whose words it may look for."""


class Mutator:
    """Changes an input by its structure, since coverage cannot guide bytes through a parser in C."""

    def __init__(self, samples, source):
        code = "".join(path.read_text() for path in sorted(ROOT.glob(f"harness/{source}")))
        self._words = sorted(
            {*re.findall(r"\w{2,}", code), *re.findall(r"[a-z']+(?: [a-z']+)+(?=[|)])", code)}
        )
        self._lines = [line for sample in samples for line in sample.split(b"\n")]
        self._samples, self._random = samples, random.Random()

    def __call__(self, data, most, seed):
        self._random.seed(seed)
        # libFuzzer drops a seed that covers nothing new, and a long input is slow to build on.
        if self._random.random() < 0.1 or len(data) > _MOST_BYTES // 8:
            data = self._random.choice(self._samples)
        change = self._random.choice([self._in_value, self._in_value, self._in_text, self._in_text, None])
        with suppress(ValueError, RecursionError, yaml.YAMLError):
            if change:
                return change(data)[:most]
        return atheris.Mutate(data, min(most, len(data) + 64))

    def _in_text(self, data):
        """Adds a word or a seed's line, or repeats a few bytes, which shows up a slow pattern."""
        choice, at = self._random.choice, self._random.randint(0, len(data))
        if self._random.random() < 0.02:
            return data[:at] + data[at : at + self._random.randint(1, 12)] * choice([30, 5000]) + data[at:]
        gap, added = choice([(b" ", choice(self._words).encode()), (b"\n", choice(self._lines))])
        parts = data.split(gap)
        at %= len(parts) + 1
        parts[at : at + choice([0, 1])] = [added]
        return gap.join(parts)

    def _in_value(self, data):
        """Changes one part of the JSON on a line, or of the value of a key in YAML or TOML."""
        lines = data.split(b"\n")
        at = self._random.randrange(len(lines))
        if found := re.fullmatch(rb"([ -]*(?!data:)[\w-]+(?::| =) |[^{\[]*)(.+)", lines[at]):
            value = self._changed(yaml.load(found[2], yaml.CSafeLoader))
            lines[at] = found[1] + json.dumps(value, default=str).encode()
        return b"\n".join(lines)

    def _changed(self, value):
        choice, chance = self._random.choice, self._random.random()
        keys = (
            list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        )
        if not keys or chance < 0.1:
            return choice([choice(_ODD_VALUES), choice(self._words), [value], {choice(self._words): value}])
        key = choice(keys)
        if chance < 0.2:
            del value[key]
        else:
            value[key] = self._changed(value[key])
        return value


def main():
    readers = {reader.__name__: reader for reader in READERS}
    if len(sys.argv) < 2 or sys.argv[1] not in readers:
        sys.exit(f"{__doc__}\nREADER is one of {', '.join(readers)}.")
    reader = readers[sys.argv[1]]
    samples, source = READERS[reader]

    def one(data):
        with suppress(Refused):
            reader(data)

    for number, sample in enumerate(samples):
        reader(sample)  # A seed that is refused would lead nowhere.
        corpus = saved(sample, f"corpus/{number}").parent
    options = ["-max_total_time=60", "-timeout=10", f"-max_len={_MOST_BYTES}", "-print_final_stats=1"]
    atheris.Setup(
        [sys.argv[0], str(corpus), *options, *sys.argv[2:]], one, custom_mutator=Mutator(samples, source)
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
