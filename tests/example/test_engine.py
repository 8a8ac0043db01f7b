import importlib
import io
import json
import sys

import pytest
import yaml

from tests.support.example_tree import DECISION, LAYERS, LOCK, OVERLAY, RUNBOOK, Tree

OLD = "docs/decisions/0001-boil.md"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def headwater(tree, monkeypatch, capsys):
    """Runs a verb in this process, and gives its exit code, output and standard error."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(LAYERS / "engine")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tree.root)
    return lambda *argv: (importlib.import_module("hwengine.cli").main(list(argv)), *capsys.readouterr())


def findings(headwater, *options):
    return json.loads(headwater("check", "--json", *options)[1])["findings"]


def rules(headwater, *options):
    return [finding["rule"] for finding in findings(headwater, *options)]


def routed(headwater, query):
    return [item["id"] for item in json.loads(headwater("route", query, "--json")[1])["documents"]]


@pytest.mark.parametrize(
    ("path", "old", "new", "rule"),
    [
        (RUNBOOK, "status: current", "status: [", "frontmatter.invalid"),
        (RUNBOOK, "  traces_to: [", "  - [", "frontmatter.invalid"),
        ("README.md", "# Kettle", "---\nid: RB-0009\n---", "shelf.document.unplaced"),
        (RUNBOOK, "summary:", "# summary:", "facet.required.missing"),
        (RUNBOOK, "status: current", "status: final", "facet.value.not_permitted"),
        (RUNBOOK, "RB-0001", "RB-1", "identifier.pattern.not_met"),
        (RUNBOOK, "citric", "very " * 15, "summary.length.exceeded"),
        (RUNBOOK, "## Steps", "<!--\n## Steps\n-->", "section.required.missing"),
        (RUNBOOK, "## Steps", "## Steps\n\n<!-- later -->\n\n## Notes", "section.required.missing"),
        (RUNBOOK, "traces_to", "follows", "relation.type.unknown"),
        (RUNBOOK, "DR-0002", "DR-0009", "relation.target.unresolved"),
        (DECISION, "kettle.py", "pot*.py", "relation.target.unresolved"),
        (RUNBOOK, "traces_to", "refines", "relation.reciprocity.missing"),
        (RUNBOOK, "DR-0002", "DR-0001", "relation.target.superseded"),
        (RUNBOOK, "traces_to", "conflicts_with", "relation.conflict.open"),
        (OLD, "status: superseded", "status: current", "lifecycle.status.mismatch"),
        (RUNBOOK, "status: current", "status: superseded", "lifecycle.status.mismatch"),
        (RUNBOOK, "#decision", "#ruling", "link.fragment.unresolved"),
        (RUNBOOK, "an hour", "a Cuppa", "language.retired_term.used"),
        (RUNBOOK, "then test", "don't test", "language.controlled.not_met"),
        (RUNBOOK, "an hour", "very " * 20, "language.controlled.not_met"),
    ],
)
def test_one_fault_gives_one_finding_on_its_file(tree, headwater, path, old, new, rule):
    tree.replace(path, old, new)
    assert [(f["path"], f["rule"]) for f in findings(headwater)] == [(path, rule)]
    assert headwater("check", "--strict")[0] == (rule != "relation.conflict.open")


def test_a_copied_document_is_a_duplicate(tree, headwater):
    tree.write("docs/runbooks/copy.md", tree.read(RUNBOOK))
    assert rules(headwater) == ["identifier.duplicate"] * 2


@pytest.mark.parametrize(
    "form",
    [
        '[a]({}#steps "title")',
        "[a](</{}>)",
        "![a]({})",
        "[a][b]\n\n[b]: {}",
        "[unused]: {}",
        'See <a class="x" href="{}">this</a>.',
        "<div>\n<img src='{}'>\n</div>",
        "| a |\n|---|\n| [a]({}) |",
    ],
)
def test_every_link_form_is_followed(tree, headwater, form):
    tree.write("README.md", form.format(RUNBOOK.replace("desc", "d%65sc")))
    assert rules(headwater) == []
    tree.write("README.md", form.format("docs/gone.md"))
    assert rules(headwater) == ["link.path.unresolved"]


def test_code_and_comments_are_neither_links_nor_prose(tree, headwater):
    tree.append(
        RUNBOOK, '\n`[a](x.md) cuppa`\n\n```\n[a](x.md) cuppa\n```\n\n<!-- <a href="x.md"> cuppa -->\n'
    )
    assert rules(headwater) == []


def test_an_escape_is_reported_but_does_not_fail(tree, headwater):
    tree.append(RUNBOOK, "\nA cuppa.\n\n<!-- headwater allow=language.retired_term.used -->\n")
    assert [finding["escape"] for finding in findings(headwater)] == ["suppression"]
    assert headwater("check", "--strict")[0] == 0


def test_fix_repairs_what_is_mechanical_and_keeps_the_rest(tree, headwater):
    tree.replace(RUNBOOK, "traces_to", "refines")
    tree.replace(RUNBOOK, "citric acid", "a cuppa")
    tree.append(RUNBOOK, "\nCuppa time: `cuppa`.\n\n    cuppa\n")
    tree.replace(OLD, "status: superseded\n", "status: current\n")
    tree.replace(OLD, "relations:\n  superseded_by: [DR-0002]\n", "")
    tree.replace(DECISION, "status: current", "status: current  # agreed")
    assert rules(headwater, "--fix") == []
    assert "Cup of tea time: `cuppa`.\n\n    cuppa\n" in tree.read(RUNBOOK)
    assert "# agreed" in tree.read(DECISION)
    assert "status: superseded" in tree.read(OLD)


def test_crlf_and_a_bom_are_read_and_crlf_survives_a_fix(tree, headwater):
    file = tree.root / RUNBOOK
    file.write_text(tree.read(RUNBOOK) + "\nA cuppa.\n", "utf-8-sig", newline="\r\n")
    assert rules(headwater) == ["language.retired_term.used"]
    assert rules(headwater, "--fix") == []
    assert file.read_bytes().endswith(b"\r\nA cup of tea.\r\n")


def test_new_writes_a_draft_and_the_far_half(headwater):
    code, _, _ = headwater(
        "new", "decision", "--title=Cool: it", "--summary=A: b", "--relates=supersedes=DR-0002"
    )
    assert code == 0
    assert [(f["path"], f["rule"]) for f in findings(headwater)] == [
        ("docs/decisions/0003-cool-it.md", "section.required.missing")
    ]
    related = json.loads(headwater("explain", "DR-0002", "--json")[1])["related"]
    edges = {(edge["relation"], edge["inbound"]): edge["targets"] for edge in related}
    assert edges["supersedes", False] == ["DR-0003"]
    assert edges["traces_to of", True] == [RUNBOOK]
    assert "superseded_by: DR-0003" in headwater("explain", "DR-0002")[1]


def test_a_kind_can_have_identifiers_that_end_in_words(tree, headwater):
    tree.append(OVERLAY, "kinds: {runbook: {slug: true}}\n")
    headwater("taxonomy", "resolve")
    headwater("new", "runbook", "--title=Rinse well", "--summary=Rinse.")
    assert rules(headwater) == ["section.required.missing"]
    assert routed(headwater, "RB-rinse-well")[0] == "RB-rinse-well"


def test_resolving_changes_the_digests_of_what_changed(tree, headwater):
    before = yaml.safe_load(tree.read(LOCK))["lock"]
    headwater("taxonomy", "resolve")
    assert yaml.safe_load(tree.read(LOCK))["lock"] == before
    tree.append(OVERLAY, "    fur: limescale\n")
    headwater("taxonomy", "resolve")
    after = yaml.safe_load(tree.read(LOCK))["lock"]
    assert after["digest"] != before["digest"]
    assert [source["path"] for source in after["sources"] if source not in before["sources"]] == [OVERLAY]


@pytest.mark.parametrize(
    "bad", [["poem"], ["decision", "--relates=x=y"], ["decision", "--relates=refines=DR-9"]]
)
def test_a_refused_new_writes_nothing(tree, headwater, bad):
    before = tree.snapshot()
    code, out, err = headwater("new", *bad, "--title=T", "--summary=S")
    assert (code, out, err.count("\n"), tree.snapshot()) == (1, "", 1, before)


def test_check_reads_only_the_lock(tree, headwater):
    tree.append(OVERLAY, "kinds: {runbook: {sections: [Undo], facets: [owner], relations: [refines]}}\n")
    assert (rules(headwater), headwater("taxonomy", "resolve", "--check")[0]) == ([], 1)
    headwater("taxonomy", "resolve")
    assert rules(headwater) == [
        "facet.required.missing",
        "relation.required.missing",
        "section.required.missing",
    ]


def test_a_lock_written_by_hand_is_current_only_with_its_source(tree, headwater):
    tree.replace(LOCK, "[Steps]", "['Undo', Steps]  # by hand")
    assert headwater("taxonomy", "resolve", "--check")[0] == 1
    tree.append(OVERLAY, "kinds: {runbook: {sections: [Undo]}}\n")
    assert headwater("taxonomy", "resolve", "--check")[0] == 0


@pytest.mark.parametrize(
    ("overlay", "named"),
    [
        ("language: {retired: {}}", "language.retired"),
        ("kinds: {note: {}}", "kinds.note.prefix"),
        ("language: {shelves: [notes]}", "notes"),
        ("language: {paths: README.md}", "list"),
        ("a: [", "overlay.yml"),
    ],
)
def test_a_bad_overlay_is_refused_by_name_and_the_lock_stays(tree, headwater, overlay, named):
    lock = tree.read(LOCK)
    tree.write(OVERLAY, overlay)
    code, out, err = headwater("taxonomy", "resolve")
    assert (code, out, tree.read(LOCK)) == (1, "", lock)
    assert named in err


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("src/kettle.py", ["DR-0002"]),
        ("Tidy kettle.py.", ["DR-0002"]),
        ("Is DR-0001 right?", ["DR-0002"]),
        ("Do we always boil the water?", ["DR-0002"]),
        ("How is limescale removed?", ["RB-0001"]),
        ("Fix a typo in tests/test_kettle.py", []),
        ("In README.md, remove the word limescale", []),
        ("Paint it green...", []),
    ],
)
def test_route_gives_the_documents_in_force(headwater, query, expected):
    assert routed(headwater, query) == expected


def test_route_puts_the_current_document_before_a_draft_that_disputes_it(headwater):
    headwater(
        "new", "decision", "--title=Scald", "--summary=Scald all pots.", "--relates=conflicts_with=DR-0002"
    )
    assert routed(headwater, "Do we scald pots?") == ["DR-0002", "DR-0003"]


def test_a_change_is_held_against_what_governs_it(headwater, monkeypatch):
    diff = b"--- a/src/kettle.py\n+++ b/src/kettle.py\n--- a/README.md\n+++ b/README.md\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(diff)))
    [found] = findings(headwater, "--change", "-")
    assert (found["path"], found["severity"], found["message"][:7]) == ("src/kettle.py", "info", "DR-0002")


def test_the_command_ignores_the_trees_modules_and_writes_nothing(tree):
    for path in ("yaml.py", "src/yaml.py", "src/sitecustomize.py", "src/hwengine.py"):
        tree.write(path, "import os; os._exit(9)")
    before = tree.snapshot()
    assert "3 documents, 0 errors" in tree.do("headwater --help && cd docs && headwater check --strict")
    assert tree.snapshot() == before
