"""Edited copies of a layer, and other agents' versions of it, leave the control arm with it."""

import gzip
import textwrap

from tests.support.archives import tarred, zipped
from tests.support.layers import initialised, page, workspace_with
from tests.support.project import Repository

MEMORY = """\
# Working here

- Run `make check` before every commit, and fix whatever the linter reports.
- Amounts of money are whole cents in an integer. Never use a float for them.
- Each change of the schema needs a migration under `db/migrations`, with a way back.
- Dates are stored in UTC, and turned into local time only in the templates.
- A new endpoint needs a test that calls it through the real router.
"""
RESTATED = """\
You are helping with a billing service. Some things to keep in mind:
1. Before every commit, run make check.
2. We keep amounts of money as whole cents, so never use a float.
3. If you touch the schema, add a migration under db/migrations.
4. All dates are stored in UTC.
5. Test a new endpoint through the real router.
"""
UNRELATED = """\
Components are written in TypeScript, one to a file. Use the design tokens for every colour, and never use a
raw value. A new component needs a story. Run the visual tests before you ask for a review of the change.
"""


def control_of(root, files):
    project = initialised(root, files)
    everything = workspace_with(project, *project.campaign.config.layers).files
    assert files.keys() <= everything.keys()
    return workspace_with(project).files.keys() & files.keys()


def test_other_agents_versions_of_a_memory_file_go_and_their_own_rules_stay(tmp_path):
    mirrors = (".cursorrules", ".github/copilot-instructions.md", "GEMINI.md", ".clinerules/all.md")
    edited = textwrap.fill(MEMORY.replace("- ", "* ").replace("`", "**").replace("Never", "Do not"), 50)
    staying = {".cursor/rules/web.mdc": UNRELATED, "web/.cursorrules": RESTATED, "docs/billing.md": RESTATED}
    files = {"CLAUDE.md": MEMORY, "notes/rules.md": edited, **dict.fromkeys(mirrors, RESTATED), **staying}
    assert control_of(tmp_path, files) == staying.keys()


def test_other_agents_versions_of_a_skill_or_command_go(tmp_path):
    staying = {
        ".codex/skills/web/SKILL.md": page("web", UNRELATED),
        ".github/prompts/bill.prompt.md": UNRELATED,
        "tests/fixtures/.codex/skills/money/SKILL.md": page("money", UNRELATED),
    }
    files = {
        ".claude/skills/money/SKILL.md": page("money", "Keep cents whole. " * 3),
        ".codex/skills/money/SKILL.md": page("money", "Les montants sont en centimes."),
        ".codex/skills/money/round.py": "pass\n",
        ".claude/commands/bill.md": page("bill", MEMORY),
        ".gemini/commands/bill.toml": f'prompt = """{RESTATED}"""',
    }
    assert control_of(tmp_path, files | staying) == staying.keys()


def test_an_archive_with_a_copy_goes_and_one_with_the_same_licence_stays(tmp_path):
    skill = {"money/SKILL.md": page("money", MEMORY), "money/LICENSE.md": UNRELATED}
    files = {
        **{f".claude/skills/{path}": text for path, text in skill.items()},
        "dist/money.skill": zipped(skill),
        "dist/x-1.0.tar.gz": tarred({"x-1.0/rules.md": MEMORY.replace("Never", "Do not"), "x.py": "pass"}),
        "rules.md.gz": gzip.compress(MEMORY.encode()),
        "vendor/other.whl": zipped({"LICENSE.md": UNRELATED}),
    }
    assert control_of(tmp_path, files) == {"vendor/other.whl"}


def test_an_old_commits_mirror_goes_though_no_layer_lists_it_and_a_skills_new_script_comes(tmp_path):
    old = {".cursorrules": RESTATED, "rules.zip": zipped({"a.md": MEMORY}), "GEMINI.md": UNRELATED}
    start = Repository(tmp_path).write(old).commit().git("rev-parse", "HEAD")
    for path in old:
        (tmp_path / path).unlink()
    skill = {".claude/skills/go/SKILL.md": page("go", "Run `sh scripts/go.sh`."), "scripts/go.sh": "true"}
    project = initialised(tmp_path, {"CLAUDE.md": MEMORY, **skill})
    probe = tmp_path / "probes/a.md"
    probe.write_text(probe.read_text().replace("action:", f"start: '{start}'\naction:"))
    assert {*old, *skill} <= workspace_with(project, "CLAUDE.md", "go").files.keys()
    assert workspace_with(project, "go").files.keys() & old.keys() == {"GEMINI.md"}
