"""The arm without a layer can neither read it elsewhere nor is sent after it, or `check` says so."""

import random

import pytest

from harness import Refused
from harness.campaign.config import Layer
from harness.studies.study import layer_arms
from tests.support.layers import check_of, hook_file, initialised, page, workspace_with

pytestmark = pytest.mark.slow
LINES = [f"Rule {n} of the house is worth a whole line." for n in range(8)]
HOUSE = page("house", "\n".join(LINES))


def needs(project):
    return {name: set(layer.needs) for name, layer in project.campaign.config.layers.items() if layer.needs}


def control(project, layer):
    return workspace_with(project, *layer_arms(project.campaign, layer)[1].layers)


async def test_copies_for_other_agents_go_with_the_layer_and_a_quotation_is_reported(tmp_path):
    files = {
        ".claude/skills/house/SKILL.md": HOUSE,
        ".agents/skills/house/SKILL.md": page("house", "\n".join([*LINES[:3], "A line for another agent."])),
        ".agents/skills/house/run.sh": "true",
        ".cursor/rules/anything.mdc": "\r\n".join(LINES[1:]),
        "examples/house/SKILL.md": page("house", "Another skill that has the same name, and nothing else."),
        "README.md": "\n".join(
            [*LINES, *(f"The project's own line {n}, about other things." for n in range(30))]
        ),
    }
    project = initialised(tmp_path, files)
    assert set(control(project, "house").files) == {"README.md", "examples/house/SKILL.md"}
    assert await check_of(project) == (
        "",
        "control: layer house: the arm without it can still read its text in README.md. "
        "Add that to its `paths`.",
    )


@pytest.mark.parametrize(
    ("text", "is_tie"),
    [
        ("Always read .claude/skills/verify/SKILL.md first.", True),
        ("Run /verify before a commit.", True),
        ("Use the `verify` skill.", True),
        ("Call the skill verify.", True),
        ('Skill("verify")', True),
        ("Always verify your work, with skill.", False),
        ("See src/verify and https://example.invalid/verify.", False),
        ("Run `verify` in a shell.", False),
    ],
)
def test_memory_needs_a_skill_that_it_names_and_not_one_whose_name_is_a_word_in_it(tmp_path, text, is_tie):
    project = initialised(tmp_path, {".claude/skills/verify/SKILL.md": page("verify"), "CLAUDE.md": text})
    assert needs(project) == ({"CLAUDE.md": {"verify"}} if is_tie else {})


async def test_what_needs_a_layer_is_in_neither_arm_and_a_tie_that_remains_is_reported(tmp_path):
    files = {
        ".claude/skills/house-rules/SKILL.md": page("house-rules", "Then invoke the skill sum-up."),
        ".claude/skills/sum-up/SKILL.md": page("sum-up", "Invoke the skill house-rules first."),
        ".claude/skills/other/SKILL.md": page(
            "other", "Related skills:\n- **house-rules**: use it for rules"
        ),
        ".claude/hooks/hint.sh": '. "$(dirname "$0")/words.sh"',
        ".claude/hooks/words.sh": "echo Call the skill house-rules.",
        ".claude/settings.json": hook_file(("UserPromptSubmit", "sh .claude/hooks/hint.sh")),
    }
    project = initialised(tmp_path, files)
    assert needs(project) == {"hint": {"house-rules"}, "sum-up": {"house-rules"}}
    treated, base = layer_arms(project.campaign, "house-rules")
    assert (treated.layers, base.layers) == (("house-rules", "other"), ("other",))
    assert not any(path.startswith(".claude/hooks") for path in control(project, "house-rules").files)
    notes = (await check_of(project))[1]
    assert "layer sum-up: the skill house-rules names the skill sum-up" in notes
    assert "layer house-rules: the arm without it may still meet its name, in the skill other." in notes
    assert "in neither arm: sum-up, hint" in " ".join(
        project.run("plan", "--layer", "house-rules").stdout.split()
    )
    project.configure(layers={"hint": None})
    assert "hint.sh` names the skill house-rules" in (await check_of(project))[1]


def test_no_agents_md_stands_in_for_a_claude_md_that_is_off(tmp_path):
    files = {"CLAUDE.md": "One.", "AGENTS.md": "Two.", "src/AGENTS.md": "Three.", "src/a.py": ""}
    project = initialised(tmp_path, files)
    assert not control(project, "CLAUDE.md").set_up.parts


def test_a_scenario_must_have_what_its_layers_need_and_none_that_is_skipped(tmp_path):
    project = initialised(tmp_path, {".claude/skills/house/SKILL.md": HOUSE, "CLAUDE.md": "Use /house."})
    project.configure(layers={"house": {"skip": "It is being rewritten."}})
    with pytest.raises(Refused, match=r"CLAUDE\.md needs house, which has a `skip`.*being rewritten"):
        layer_arms(project.campaign, "CLAUDE.md")
    with pytest.raises(Refused, match=r"scenario 1 has CLAUDE\.md and lacks house"):
        _ = project.configure(scenarios={1: {"layers": ["CLAUDE.md"]}}).campaign


def test_whatever_the_needs_both_arms_are_legal_and_differ_only_in_the_layer_and_its_circle(tmp_path):
    campaign, draw, names = initialised(tmp_path, {}).campaign, random.Random(16), "abcdef"
    for _ in range(200):
        layers = {
            name: Layer(paths=[name], needs=draw.sample(names, draw.choice([0, 0, 1, 2]))) for name in names
        }
        own = type(campaign)(campaign.root, campaign.config.replace(layers=layers), {}, campaign.source)
        treated, base = (set(arm.layers) for arm in layer_arms(own, "a"))
        assert all(set(layers[name].needs) <= arm for arm in (treated, base) for name in arm)
        assert "a" in treated - base and base < treated
        assert all("a" in own.config.needing([name]) for name in treated - base)


def test_ablate_leaves_no_target_with_a_layer_whose_need_is_gone(tmp_path):
    project = initialised(tmp_path, {".claude/skills/house/SKILL.md": HOUSE, "CLAUDE.md": "Use /house."})
    assert (
        "still have CLAUDE.md, which needs it" in project.run("ablate", "--without", "house", code=2).stderr
    )
