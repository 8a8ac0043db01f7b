"""Valid inputs for `fuzz`, which between them use most of each format."""

import json

from harness.agents.log import Log
from harness.agents.transcript import End, Fault
from harness.campaign.records import Tokens
from harness.campaign.tree import File
from harness.gateway import wire
from tests.grading.test_answers import GIVES_DR_7, GIVES_NOTHING
from tests.support.made_up_runs import log_of
from tests.support.project import ROOT

MODEL, MARK = "claude-sonnet-5", "mark"

PROBES = [path.read_bytes() for path in sorted(ROOT.glob("probes/*.md"))[::5]]
PROBES += [
    b"""---
id: HW-PROBE-old
probe_category: discovery
expectation: cited
relations: {examines: [{to: DR-1}, DR-2]}
axes: [far]
---
## Task
Say why.
## Target
`docs/a.md`
## Key
"""
]

_CAMPAIGN = b"""version: 1
agent: {model: m, tools: [Bash]}
sets: {tuning: []}
tiers: {a: &tier {budget_usd: 5, design: paired}, b: {<<: *tier, max_turns: 3}}
layers:
  a: {paths: [a.md], hooks: [{event: Stop}]}
  b: {files: {b: c}, needs: [a], sample: {tool: t, arguments: {n: 1, on: [true, 1.5, null]}}}
  c: {build: make, bin: bin, outside: true, variables: [A]}
"""
CAMPAIGNS = [
    _CAMPAIGN + more
    for more in (
        b"",
        b"""scenarios:
  0: {}
  1: {layers: [a], base: 0}
  2: {layers: [a, b, c], base: 0, exception: full-stack}
actions: {fix: {tuned: [a]}}
tune: {layers: {a: {rows: {a.md: [fix]}}}}
final: {treated: 1, base: 0, anchor: 2, from_tuning: [1]}
""",
        b"""oracles: {o: {command: "pytest 'a b'", parser: pytest, tests: t.txt, holds: [a, {b: c}]}}
conventions: {tidy: ruff check}
case_scripts: {folder: cases, env: {A: b}}
sandbox: {packages: [a], runners: [pytest], mounts: {/opt/a: ~/a}, memory_gb: 2}
prices: {m: {input: 1, output: 5}}
mocks: [http://127.0.0.1:8080]
default_tier: a
""",
    )
]

FRAMES = [
    b"""inputs: [PROBE-a]
spans:
  a: {file: a.md, lines: 19-20}
  b: {file: a.md, heading: Context, kind: reason}
  c: {file: a.md, text: twelve days}
anchors: [a, b]
agree: 2
interventions: {eachAnchor: true, cumulative: [c], sham: {kind: {a: reason}}, inversion: {12: 21}}
allowed: {ablation: [open, 7], inversion: [21]}
"""
]

PROMPTS = [b'[{"query": "Tidy this", "should_trigger": true}, {"query": "Why?", "should_trigger": false}]']

_HOOKS = {"Stop": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "sh hooks/a.sh"}]}]}
_SERVERS = {
    "a": {"command": "uvx", "args": ["a@1", "."], "env": {"A": "${CLAUDE_PLUGIN_ROOT}"}},
    "b": {"type": "http", "url": "http://localhost:1/mcp", "headers": {"Authorization": "Bearer ${B:-c}"}},
}
_JSON_FILES = {
    ".claude/settings.json": {
        "hooks": _HOOKS,
        "permissions": {"deny": ["Skill(b)"]},
        "skillOverrides": {"a": "name-only"},
    },
    ".mcp.json": {"mcpServers": _SERVERS},
    ".claude/skills/p/.claude-plugin/plugin.json": {
        "name": "p",
        "hooks": _HOOKS,
        "mcpServers": _SERVERS,
        "skills": ["./"],
        "commands": {"go": {"source": "./SKILL.md"}},
        "userConfig": {"a": {"default": 1}},
    },
}
_SKILL = (
    f"---\nname: a\ndescription: Tidies.\npaths: src/*.{{py,md}}\nhooks: {json.dumps(_HOOKS)}\n---\nGo.\n"
)
REPOSITORY = {path: json.dumps(value).encode() for path, value in _JSON_FILES.items()} | {
    ".claude/skills/p/SKILL.md": _SKILL.encode(),
    ".claude/agents/a.md": _SKILL.encode(),
    "hooks/a.sh": b". hooks/b.sh\n",
    "requirements.txt": b"a==1 \\\n --hash=sha256:0\n-r more.txt\nb[c]; python_version > '3' # why\n",
    "pyproject.toml": b"""[project]
name = "own"
dependencies = ["a>=1", "own[test]"]
optional-dependencies = {test = ["pytest"]}
[dependency-groups]
dev = ["b", {include-group = "lint"}]
lint = ["ruff"]
""",
    "uv.lock": b'[[package]]\nname = "a"\nversion = "1"\n[[package]]\nname = "a"\nversion = "2"\n',
}
SET_UP = [path.encode() + b"\n" + data for path, data in REPOSITORY.items()]


def _eventful_log():
    log = Log()
    log.start(["Bash"], {"a": "connected"}, plugins=[{"source": "p@inline"}], plugin_errors=[])
    log.reply({"id": "1", "content": [{"type": "text", "text": "Answer: DR-3"}]})
    log.silent_hook("Stop", hook_type="prompt", command="Done?")
    log.tool_result({"type": "text", "text": "Stop hook feedback: [Done?] no"})
    log.reply({"id": "2", "content": "Sorry, DR-3 is superseded, so see docs/0007-retry.md."})
    log.silent_hook("Stop", exit_code=127, stderr="sh: 1: jq: not found", outcome="error")
    log.cutoff("hooks", 2)
    log.note("It left a branch.")
    log.fault(Fault("a skill was cut", layers=("a",)))
    log.exit(1, "Killed")
    log.end(End("Done.", limit="turns"))
    return bytes(log.data)


LOGS = [
    log_of([("Bash", {"command": "ls"}, "a")], hook='{"decision": "block"}', message="Answer: DR-7"),
    _eventful_log(),
]

_BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "text", "text": "Hi."},
    {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}},
]
_MESSAGE = wire.message(MODEL, _BLOCKS, "tool_use", Tokens(input=9, output=2, cache_write_1h=4))
_SAMPLINGS = [{"type": "message", "input_tokens": 3}, {"type": "fallback_message", "model": MODEL}]
STREAMS = [
    b"".join(wire.events(_MESSAGE)),
    b"".join([*wire.events(_MESSAGE)[:3], wire.event(wire.error("overloaded_error", "Busy."))]),
    json.dumps(_MESSAGE).encode(),
    json.dumps(_MESSAGE | {"usage": {"iterations": _SAMPLINGS, "inference_geo": "us"}}).encode(),
]

HELD = {"test_a.py": File(b"def test_a(): ..."), "tests/a.rs": File(b"#[test]\nfn a() {}")}
REPORTS = [
    b"""<?xml version="1.0" encoding="utf-8"?>
<testsuites>
<testsuite name="s">
<testcase classname="c" name="a"><failure message="no"/></testcase>
<testsuite name="inner"><testcase name="b"><skipped/></testcase></testsuite>
</testsuite>
</testsuites>""",
    b'mark {"collected": 1, "files": {"/work/test_a.py": {"test_a.py::a": "passed"}}, "intruder": null}\n',
    b"  Running tests/a.rs (t/a-0f)\nrunning 2 tests\ntest a ... ok\ntest b ... ignored\ntest result: ok\n",
    b"error[E0425]: no value\nerror: could not compile `a`\na.go:1:2: undefined\n",
    b'{"Action": "pass", "Package": "p", "Test": "TestA", "Output": "ok"}\n',
]

ANSWERS = [line.replace("¶", "\n").encode() for line in (GIVES_DR_7 + GIVES_NOTHING).splitlines() if line]
