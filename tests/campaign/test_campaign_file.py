import json

import pytest

from harness.campaign.campaign import load_campaign, set_digest
from harness.campaign.source import Source, with_includes
from harness.common.errors import Refused
from tests.support.project import Repository, probe_text

CLEAN = """\
version: 1
agent: {name: claude-code, model: claude-sonnet-5}
layers:
  docs: {paths: [docs]}
  notes: {paths: [notes]}
  more: {paths: [more]}
scenarios:
  0: {layers: []}
  1: {base: 0, layers: [docs]}
oracles:
  done:
    command: sh check.sh
    holds: [check.sh, tests/test_x.py: probes/a/test_x.py]
sets: {tuning: [PROBE-a]}
tiers:
  small: {budget_usd: 10}
"""


def load(tmp_path, text):
    probe = probe_text("PROBE-a", "Do it.", oracle="command:done")
    Repository(tmp_path).write({".headwater/probe.yml": text, "probes/a.md": probe})
    return load_campaign(tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("  0:", '  "0":').replace("  1:", "  '1':").replace("base: 0", 'base: "0"'),
        CLEAN.replace("[docs]}\n  notes", "docs/}\n  notes"),
        CLEAN.replace("probes/a/test_x.py", r"probes\a\test_x.py"),
        CLEAN.replace("[check.sh, tests", "{check.sh: ./check.sh, tests").replace("test_x.py]", "test_x.py}"),
        CLEAN.replace("0: {layers: []}", "0: {layers: [], base: null}"),
        f"---\n{CLEAN}leaks:\n  # PROBE-a: [later]\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, saved):
    assert load(tmp_path, saved).config == load(tmp_path, CLEAN).config


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget_usd", "budget_uds", r"probe.yml:16: unknown key `tiers.small.budget_uds`.*`budget_usd`"),
        ("scenarios:", "senarios:", r"probe.yml:7: unknown key `senarios`. Did you mean `scenarios`"),
        ("  notes: {", "  docs: {", r"probe.yml:5: the key `docs` is repeated"),
        ("  1: {base", "  '0': {base", r"probe.yml:9: the key `0` is repeated"),
        (
            "budget_usd: 10",
            "budget_usd: $10",
            r"probe.yml:16: `tiers.small.budget_usd` must be a valid number",
        ),
        ("budget_usd: 10", "budget_usd: nan", r"probe.yml:16: `tiers.small.budget_usd` must be a finite"),
        ("version: 1", "version: 2", r"probe.yml:1: `version` must be '1'"),
        ("layers: [docs]}", "layers: [doc]}", r"probe.yml:9: unknown layer `doc`. Did you mean `docs`"),
        ("layers: [docs]}", "layers: [docs, notes]}", r"probe.yml:9: scenario 1 adds 2 layers"),
        ("layers: [docs]}", "layers: []}", r"probe.yml:9: scenario 1 adds 0 layers"),
        ("0: {layers: []}", "0: {layers: [more]}", r"probe.yml:9: scenario 1 lacks more"),
        ("base: 0", "base: 7", r"probe.yml:9: unknown scenario `7`"),
        ("[PROBE-a]", "[PROBE-b]", r"probe.yml:14: unknown probe `PROBE-b`"),
        ("paths: [notes]", "paths: [../notes]", r"probe.yml:5: .*stays inside the repository"),
        ("{paths: [more]}", "{}", r"probe.yml:6: .*a layer needs"),
        ("  done:", "  finished:", r"probes/a.md: PROBE-a names the oracle `done`"),
        ("    command", "\tcommand", r"probe.yml:12: not valid YAML: it has a tab"),
        ("version: 1", "version:\xa01", r"probe.yml:1: not valid YAML: it has a no-break space"),
        ("  notes: {", "\xa0\xa0notes: {", r"probe.yml:5: .*it has a no-break space"),
        ("budget_usd: 10", "budget_usd: ", r"probe.yml:16: `tiers.small.budget_usd` has no value"),
        ("sets: {tuning: [PROBE-a]}\n", "", r"`sets` is required"),
    ],
)
def test_a_fault_is_named_with_file_and_line(tmp_path, old, new, message):
    assert old in CLEAN
    with pytest.raises(Refused, match=message):
        load(tmp_path, CLEAN.replace(old, new))


def test_one_scenario_may_add_several_layers_and_only_one(tmp_path):
    stack = "  {}: {{base: 0, layers: [docs, notes, more], exception: full-stack}}\n"
    one = CLEAN.replace("oracles:", stack.format(2) + "oracles:")
    assert load(tmp_path, one).scenario("2").layers == ("docs", "notes", "more")
    with pytest.raises(Refused, match="scenarios 2 and 3 each claim the exception"):
        load(tmp_path, one.replace("oracles:", stack.format(3) + "oracles:"))


def test_aliases_that_expand_without_end_are_refused(tmp_path):
    rows = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    with pytest.raises(Refused, match="more than 200,000 values"):
        load(tmp_path, f"l0: &l0 [x]\n{rows}")


def test_a_file_in_another_encoding_is_refused_by_name(tmp_path):
    with pytest.raises(Refused, match=r"probe\.yml is not UTF-8"):
        load(tmp_path, CLEAN.encode("utf-16"))


def test_the_arguments_of_a_sample_keep_their_json_types(tmp_path):
    sample = "{paths: [more], sample: {tool: t, arguments: {n: 3, deep: [true], s: '3'}}}"
    layer = load(tmp_path, CLEAN.replace("{paths: [more]}", sample)).config.layers["more"]
    assert layer.sample.arguments == {"n": 3, "deep": [True], "s": "3"}


def test_the_digest_of_a_set_is_that_of_its_sorted_lines():
    # printf '%s\n' PROBE-a PROBE-b | sha256sum
    digest = "sha256:110c32fb9e06fa6f06116653342a09a873e38f0b0061eedec59d60ade8bf3d32"
    assert set_digest(["PROBE-b", "PROBE-a"]) == digest


def test_a_bad_file_ends_the_command_with_exit_2_and_no_traceback(tmp_path):
    project = Repository(tmp_path).write({".headwater/probe.yml": CLEAN.replace("tiers", "tears")})
    done = project.run("run", "--scenario", "1", code=2)
    assert ".headwater/probe.yml:15: unknown key `tears`. Did you mean `tiers`?" in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{{f'<<: *a{n}, ' * 9}}}\n" for n in range(12)),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]",
        "a: &a [*a]",
        "a: &a {<<: *a}",
        "a: " + "[" * 500_000,
        "a: " + "- " * 500_000,
    ],
    ids=["merges", "a long alias", "a loop", "a loop of merges", "brackets", "dashes"],
)
def test_yaml_that_expands_or_nests_without_end_is_refused_in_one_line(text):
    with pytest.raises(Refused, match=r"\Aprobe.yml[^\n]*\Z"):
        Source(text, "probe.yml")


def test_requirements_that_include_each_other_many_times_over_are_refused():
    with pytest.raises(Refused, match="includes more than 100 files"):
        with_includes("0", lambda name: f"-r {int(name) + 1}\n" * 9 * (int(name) < 30))


def test_every_unknown_key_is_reported_at_once_with_the_keys_of_its_own_place(tmp_path):
    text = """\
version: 1
agent: {model: m}
layers:
  hooks: {paths: [docs], zzz: 1}
  sample: {hooks: [{event: Stop, machter: x}]}
sets: {tuning: [], heldout: []}
tiers: {a: {budget_cents: 500}}
tune: {layers: {layers: {sam: []}}}
qqq: 1
"""
    with pytest.raises(Refused) as refusal:
        _ = Repository(tmp_path).write({".headwater/probe.yml": text}).campaign
    layer, hook, name, cents, tuned, top = str(refusal.value).splitlines()
    assert layer.startswith(".headwater/probe.yml:4: unknown key `layers.hooks.zzz`. Known: paths, files,")
    assert hook.endswith(":5: unknown key `layers.sample.hooks.0.machter`. Did you mean `matcher`?")
    assert name.endswith(":6: unknown key `sets.heldout`. Did you mean `held-out`?")
    assert cents.endswith("Did you mean `budget_usd`? That is in dollars, not cents.")
    assert tuned.endswith("`tune.layers.layers.sam`. Did you mean `same`?")
    assert ":9: unknown key `qqq`. Known: version," in top and top.endswith("tune, final.")


def test_a_list_of_merges_is_read_with_the_first_winning():
    text = "a: &a {x: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {<<: [*a, *b], z: 3}"
    assert Source(text, "f").data["c"] == {"x": "1", "y": "2", "z": "3"}


def test_json_with_an_escaped_emoji_is_read_as_json_reads_it():
    value = {"heading": "Launch 🚀", "text": r"\ud83d\ude80"}
    assert Source(json.dumps(value), "frame.json").data == value
