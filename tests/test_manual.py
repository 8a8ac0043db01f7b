"""The manual names every flag and key, its commands exist as it shows them, and its links lead somewhere."""

import re

import pytest
from typer.main import get_command

from harness.campaign.config import Config
from harness.cli.app import app
from tests.support.project import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "scenarios/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pages
def test_each_link_leads_to_a_file_and_a_heading(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", page.read_text())):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target


@pages
def test_each_command_and_flag_that_is_shown_exists(page):
    text = page.read_text().replace("\\\n", " ")
    for shown in re.findall(r"(?:^\s*|`|; do |run: )headwater (probe [^`\n;|>]*)", text, re.MULTILINE):
        words, command = re.sub(r"'.*?'", "", shown).partition(" #")[0].split(), get_command(app)
        while hasattr(command, "commands") and words and words[0] != "--help":
            assert words[0] in command.commands, shown
            command = command.commands[words.pop(0)]
        known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {word for word in words if word.startswith("--")} <= known, shown


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_the_reference_names_every_flag():
    named = set(re.findall(r"--[a-z-]+", (ROOT / "docs/reference/commands.md").read_text()))
    assert flags_of(get_command(app).commands["probe"]) - named == set()


def test_the_reference_names_every_key_of_the_campaign_file():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```yaml\n[^`]*|`[^`\n]+`", text))))
    schema = Config.model_json_schema()
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())}
    assert keys - named == set()
