import json
import re
import shutil

import pytest

from tests.support.example_tree import (
    DECISION,
    LAYERS,
    LOCK,
    OVERLAY,
    PROJECT,
    RUNBOOK,
    Tree,
    compiled_engine,
)


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path)
    shutil.copytree(compiled_engine(), tree.root / ".headwater/engine")
    shutil.copytree(LAYERS / "hooks", tree.root / ".claude")
    return tree


def fire(tree, event, tool="", path="", **fields):
    """Runs what settings.json wires to the event, and gives the one reply, if any."""
    payload = {"session_id": "s", "cwd": str(tree.root), "hook_event_name": event, **fields}
    payload |= {"tool_name": tool, "tool_input": {"file_path": str(tree.root / path)}} if tool else {}
    output = ""
    for group in json.loads(tree.read(".claude/settings.json"))["hooks"][event]:
        for hook in group["hooks"] if re.fullmatch(group.get("matcher", ""), tool) else []:
            done = tree.run(hook["command"], json.dumps(payload))
            assert (done.returncode, done.stderr) == (0, "")
            output += done.stdout
    return json.loads(output) if output else None


def context(reply):
    return reply["hookSpecificOutput"]["additionalContext"]


def test_each_intent_hook_points_in_its_own_words_and_is_otherwise_silent(tree):
    said = set()
    for folder in [LAYERS / "hooks", *(PROJECT / "scenarios/variants").glob("intent-*")]:
        shutil.copytree(folder, tree.root / ".claude", dirs_exist_ok=True)
        said.add(context(fire(tree, "UserPromptSubmit", prompt="Do we always boil water?")))
        assert fire(tree, "UserPromptSubmit", prompt="Add an editor configuration.") is None
    assert len(said) == 3
    assert all(DECISION in words for words in said)


def test_governed_code_is_announced_and_the_workspace_is_left_alone(tree):
    tree.write("src/json.py", "raise SystemExit(9)")
    before = tree.snapshot()
    assert "DR-0002" in context(fire(tree, "PreToolUse", "Read", "src/kettle.py"))
    assert "DR-0002" in context(fire(tree, "PreToolUse", "Edit", "src/kettle.py"))
    assert tree.snapshot() == before


@pytest.mark.parametrize("path", ["README.md", "../outside/docs/runbooks/new.md"])
def test_an_ungoverned_file_meets_silence(tree, path):
    for event, tool in [("PreToolUse", "Read"), ("PreToolUse", "Write"), ("PostToolUse", "Write")]:
        assert fire(tree, event, tool, path) is None
    assert fire(tree, "Stop") is None


def test_a_document_made_by_hand_is_denied(tree):
    reply = fire(tree, "PreToolUse", "Write", "docs/runbooks/rinse.md")["hookSpecificOutput"]
    assert reply["permissionDecision"] == "deny"
    assert "headwater new runbook" in reply["permissionDecisionReason"]


def test_an_edit_names_dependants_and_derived_files(tree):
    assert f"{RUNBOOK} (traces_to)" in context(fire(tree, "PostToolUse", "Edit", DECISION))
    assert "README.md" in context(fire(tree, "PostToolUse", "Edit", RUNBOOK))
    assert LOCK in context(fire(tree, "PostToolUse", "Edit", OVERLAY))


def test_review_blocks_once_and_only_for_touched_files(tree):
    tree.replace(RUNBOOK, "DR-0002", "DR-0009")
    fire(tree, "PreToolUse", "Edit", DECISION)
    assert fire(tree, "Stop") is None
    assert fire(tree, "PreToolUse", "Edit", RUNBOOK) is None
    reply = fire(tree, "Stop")
    assert reply["decision"] == "block"
    assert "DR-0009" in reply["reason"]
    assert fire(tree, "Stop") is None


def test_a_broken_lock_stops_no_tool_and_is_reported_at_review(tree):
    assert "derived" in context(fire(tree, "PreToolUse", "Edit", LOCK))
    tree.write(LOCK, "a: [")
    assert fire(tree, "PreToolUse", "Read", "src/kettle.py") is None
    assert LOCK in fire(tree, "Stop")["reason"]


def test_no_layer_names_a_probe_or_a_document():
    files = [
        p for name in ("layers", "variants") for p in (PROJECT / "scenarios" / name).rglob("*") if p.is_file()
    ]
    assert files
    named = {p: re.findall(rb"PROBE-|\b[A-Z]+-\d{4}\b", p.read_bytes()) for p in files if p.suffix != ".pyc"}
    assert {path: hits for path, hits in named.items() if hits} == {}
