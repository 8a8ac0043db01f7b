"""Fuzzes one of the readers that we wrote. Each input must give a result, or an error of ours.

    uv pip install atheris
    python -m benchmarks.fuzz READER [-max_total_time=60]

It exits with an error at the first other exception, and saves that input in the working folder.
"""

import asyncio
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["harness"]):
    from harness.agents.log import parse_log
    from harness.campaign.config import Config
    from harness.campaign.probe import parse_probe
    from harness.campaign.records import Tokens
    from harness.campaign.source import Source
    from harness.common.errors import Refused
    from harness.gateway import wire
    from harness.gateway.meter import Meter
    from harness.gateway.model import ResponseLost
    from harness.gateway.prices import Prices
    from harness.gateway.request import MESSAGES, checked
    from harness.grading.answers import read_answer, read_citations
    from harness.grading.runners import RUNNERS
    from harness.grading.runners.junit import results_in
    from harness.grading.runners.protocol import Execution
    from harness.report.sessions import shown_steps
    from harness.sandbox.command import Finished
    from harness.studies.trigger.prompts import read_prompts

from tests.support.made_up_runs import log_of
from tests.support.project import ROOT

MODEL, MARK = "claude-sonnet-5", "mark"
_BODY = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]}
_MESSAGE = wire.message(MODEL, [{"type": "text", "text": "Hi."}], "end_turn", Tokens(input=9, output=2))
_ODD_VALUES = (None, True, -1, 1e400, 10**30, "", "\ud800", [], [[]], [None], {}, {"type": {}})
_LOOP, _PRICES = asyncio.new_event_loop(), Prices({})


def text(data):
    return data.decode(errors="replace")


def probe(data):
    parse_probe(text(data), "probe")


def campaign(data):
    Source(text(data), "probe.yml").into(Config)


def prompts(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        read_prompts(Path(file.name), "prompts.json")


def log(data):
    shown_steps(parse_log(data))


def stream(data):
    for read in (Meter.read_lines, Meter.read_whole):
        meter = Meter(checked(MESSAGES, "", {}, _BODY))
        with suppress(ResponseLost):
            read(meter, data)
        cost = meter.cost(_PRICES, 1.0)
        assert 0 <= cost.spent_usd <= cost.at_most_usd < float("inf")


def report(data):
    list(results_in(data))
    execution = Execution("test", Finished(1, data, data, False, False), MARK)
    for name in ("pytest", "cargo-test", "go-test"):
        runner = RUNNERS[name]
        runner.grade(_LOOP.run_until_complete(runner.report(None, execution)), execution, {})


def answer(data):
    read_answer(text(data), ["yes", "no", "DR-0012", "14 days"])
    read_citations(text(data), ["DR-0012", "DR-0013"])


SEEDS = {
    probe: [path.read_bytes() for path in sorted(ROOT.glob("probes/*.md"))[::6]],
    campaign: [(ROOT / ".headwater/probe.yml").read_bytes()[:size] for size in (1500, 4000)],
    prompts: [b'[{"query": "Tidy this", "should_trigger": true}]'],
    log: [log_of([("Bash", {"command": "ls"}, "a")], hook='{"decision": "block"}', message="Done.")],
    stream: [b"".join(wire.events(_MESSAGE)), json.dumps(_MESSAGE).encode()],
    report: [
        b'<testsuite name="s"><testcase name="a"><failure/></testcase></testsuite>',
        b'mark {"collected": 1, "files": {"/work/t.py": {"t.py::a": "passed"}}, "intruder": null}\n',
        b"running 1 test\ntest a ... ok\ntest result: ok\n",
        b'{"Action": "pass", "Package": "p", "Test": "TestA", "Output": "ok"}\n',
    ],
    answer: [b"It is **DR-0012**, not DR-0013.\n\nAnswer: yes (14 days)"],
}


def _with_an_odd_value(value, seed):
    """Returns the JSON value with one part replaced, which mutating bytes seldom manages."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or seed % 4 == 0:
        return _ODD_VALUES[seed // 4 % len(_ODD_VALUES)]
    key = keys[seed // 4 % len(keys)]
    value[key] = _with_an_odd_value(value[key], seed // 29)
    return value


def mutated(data, most, seed):
    lines = data.split(b"\n")
    head, brace, rest = lines[at := seed % len(lines)].partition(b"{")
    with suppress(ValueError, RecursionError):
        if seed // 7 % 2:
            lines[at] = head + json.dumps(_with_an_odd_value(json.loads(brace + rest), seed // 14)).encode()
            return b"\n".join(lines)[:most]
    return atheris.Mutate(data, most)


def main():
    readers = {reader.__name__: reader for reader in SEEDS}
    if len(sys.argv) < 2 or sys.argv[1] not in readers:
        sys.exit(f"{__doc__}\nREADER is one of {', '.join(readers)}.")
    reader = readers[sys.argv[1]]

    def one(data):
        with suppress(Refused):
            reader(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[reader]):
            Path(corpus, str(number)).write_bytes(seed)
        arguments = [sys.argv[0], corpus, "-max_total_time=60", "-timeout=10", *sys.argv[2:]]
        atheris.Setup(arguments, one, custom_mutator=mutated)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
