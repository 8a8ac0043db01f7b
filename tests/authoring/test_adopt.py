"""`init` in a repository that is laid out as Headwater's own is."""

import json
import shutil

import pytest
import yaml

from harness.authoring.init import start_campaign
from harness.common.errors import Refused
from harness.runner.context import builder_for
from harness.workspace.layout import Wanted
from tests.support.project import Repository, probe_text

PROGRAM = "engine/target/release/tool"
SCRIPTS = "tools/probe/oracles"
ASKS, OPENS, EDITS = "X-PROBE-asks", "X-PROBE-opens", "X-PROBE-edits"


def hook(script):
    return json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": script}]}]}})


def probe(id, action, expectation, oracle="none", **more):
    front = {"probe_category": "discovery", "status": "current", "axes": ["names_file"], **more}
    return probe_text(id, "Do it.", action=action, expectation=expectation, oracle=oracle, **front)


def theirs():
    def scenario(base, *layers):
        return {"block": "once", "layers": list(layers), **({} if base is None else {"base": base})}

    return {
        "instrument": ["docs/probes", "docs/results"],
        "folds": [".headwater/probe.yml"],
        "oracles": {
            "edit": {"paths": ["*.txt"], "command": f"sh {SCRIPTS}/has.sh", "holds": [f"{SCRIPTS}/has.sh"]},
            "gone": {"command": "sh gone.sh", "holds": ["gone.sh"]},
        },
        "leaks": {ASKS: ["X-DR-2"], OPENS: ["Two"], EDITS: []},
        "leaks_kept": [OPENS],
        "power": {"alpha": 0.05},
        "tiers": {
            "weekly": {"budget_cents": 1999, "session_cost_cents": 25, "repetitions": 1, "arms": ["present"]},
            "additive": {"budget_cents": 70000, "repetitions": 2, "max_turns": 40, "arms": ["scenario-0"]},
        },
        "layers": {
            "docs": {"paths": ["docs"]},
            "engine": {"paths": [".headwater", PROGRAM]},
            "hooks": {"paths": [".claude/hooks/hint.sh"], "arms": [".claude/settings.json"]},
        },
        "scenarios": {
            0: scenario(None),
            1: scenario(0, "docs"),
            2: scenario(1, "docs", "engine"),
            3: scenario(2, "docs", "engine", "hooks"),
        },
        "sets": {"tuning": [ASKS, "X-PROBE-by-rule"], "held-out": [EDITS, OPENS], "code": ["X-PROBE-code"]},
        "rounds": {"tuning": {"order": ["hooks"], "screen": 24, "approved_cents": 100}},
    }


@pytest.fixture
def project(tmp_path):
    key = "```yaml\nanswers: [X-DR-1, X-DR-2]\nexpected: [X-DR-2]\n```"
    files = {
        ".headwater/probe.yml": yaml.safe_dump(theirs(), sort_keys=False),
        ".headwater/taxonomy.yml": "corpus: {root: docs}\n",
        ".claude/settings.json": hook("echo for our own developers"),
        ".claude/hooks/hint.sh": "echo Read the documents.\n",
        "docs/two.md": "---\nid: X-DR-2\n---\nThe second ruling.\n",
        "docs/probes/asks.md": probe(ASKS, "ask", "answered", key=key),
        "docs/probes/opens.md": probe(OPENS, "ask", "opened", relations={"examines": ["X-DR-2"]}),
        "docs/probes/edits.md": probe(EDITS, "ungoverned_control", "patched", "command:edit"),
        "docs/probes/by-rule.md": probe("X-PROBE-by-rule", "edit", "patched", "link.path.unresolved"),
        "docs/probes/code.md": probe("X-PROBE-code", "ask", "answered", key=key),
        "engine/Cargo.toml": '[package]\nname = "tool"\nversion = "0.1.0"\nedition = "2021"\n',
        "engine/src/main.rs": 'fn main() { println!("done"); }\n',
        "engine/fixtures/probes/other.md": probe("X-PROBE-fixture", "ask", "answered", key=key),
        "tools/probe/arms/hooks/.claude/settings.json": hook("sh .claude/hooks/hint.sh"),
        f"{SCRIPTS}/has.sh": f'[ "$(cat out.txt)" = "$({PROGRAM})" ] && echo yes || {{ echo no; exit 1; }}\n',
        f"{SCRIPTS}/no-hook-warning.sh": (
            """grep -q '"type": "attachment"' "$1" && echo spoke && exit 1; echo silent\n"""
        ),
        "tools/probe/oracle-cases/edit.sh": 'reference() { "$HW_ORACLE_ENGINE" > out.txt; }\n'
        'wrong() { echo no > out.txt; }\nelsewhere() { tool > other.txt; }\nmore_wrong="elsewhere"\n',
    }
    return Repository(tmp_path).write(files).commit()


def init(project):
    return start_campaign(project.root, project.root, Wanted())


def test_their_campaign_is_brought_over_and_their_files_stay_as_they_are(project):
    left_out = "\n".join(init(project).adoption.left_out)
    campaign, config = project.campaign, project.campaign.config
    assert not project.git("diff") and campaign.source.name == ".headwater/campaign.yml"
    assert (config.tiers["weekly"].budget_usd, config.tiers["weekly"].session_cost_usd) == (19.99, 0.25)
    assert campaign.tier(None)[0] == "additive" and campaign.tier(None)[1].max_turns == 40
    assert config.sets == {"tuning": (ASKS,), "held-out": (EDITS, OPENS)} and config.frozen
    assert config.leaks == {ASKS: ("X-DR-2",)} and "docs/results" in config.tooling
    assert (campaign.tuned_layers, campaign.tune.screen) == (("hooks",), 24)
    final = campaign.final
    assert (final.treated, final.base, final.anchor, final.from_tuning) == ("3", "1", "0", ("2",))
    engine = config.layers["engine"]
    assert (engine.paths, engine.sources, engine.outputs) == ((".headwater",), ("engine",), (PROGRAM,))
    for lost in (
        "power",
        "*.block",
        "*.arms",
        "approved_cents",
        "sets.code",
        "leaks_kept",
        "by-rule",
        "gone",
    ):
        assert lost in left_out
    builder = builder_for(campaign)
    hooks = builder.workspace(builder.everything, campaign.probes[ASKS]).hooks
    assert [hook.command for hook in hooks] == ["sh .claude/hooks/hint.sh"]
    assert "nothing new" in init(project).text()


def test_an_older_file_with_tiers_alone_gets_the_layers_that_init_finds_and_every_probe(project):
    project.write({".headwater/probe.yml": "tiers: {weekly: {budget_cents: 500, arms: [present]}}\n"})
    init(project)
    config = project.campaign.config
    assert config.sets["tuning"] == (ASKS, "X-PROBE-code", OPENS) and config.tiers["weekly"].budget_usd == 5
    assert [entry.command for layer in config.layers.values() for entry in layer.hooks] != []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tiers": {"a": {"budget_cents": "$5"}}}, r"probe.yml:\d+: `tiers.a.budget_cents` must be a valid"),
        ({"layers": {"mcp": {"arms": [".mcp.json"]}}}, "tools/probe/arms/mcp/.mcp.json is missing"),
        ({"scenarios": {0: {"layers": ["nope"]}}}, "(?s)nothing was written.*unknown layer `nope`"),
    ],
)
def test_a_file_that_cannot_be_brought_over_is_refused_and_nothing_is_written(project, change, cause):
    project.write({".headwater/probe.yml": yaml.safe_dump(theirs() | change)}).commit()
    with pytest.raises(Refused, match=cause):
        init(project)
    assert not project.git("status", "--porcelain", "--ignored")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
def test_it_reaches_the_final_table_with_no_edit_and_their_control_sees_a_hook_speak(project):
    project.run("init")
    project.run("tune", "close", "hooks")
    plants = ("--plant", "3=0.5", "--plant", "1=0.5")
    report = project.json("final", "--sessions", "1", "--anchor-sessions", "0", *plants)
    outcomes = {(each["probe"], each["arm"]): each["outcome"] for each in report["sessions"]}
    assert outcomes == {
        (OPENS, "1"): "pass",
        (OPENS, "3"): "pass",
        (EDITS, "1"): "pass",
        (EDITS, "3"): "fail",
    }
