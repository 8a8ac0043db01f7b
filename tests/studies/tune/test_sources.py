import shutil

import pytest

from harness.common.errors import Refused
from harness.studies.tune.sources import Sources
from tests.support.project import Repository
from tests.support.tuning import HINT, builder_of

NEW = "echo A new hint.\n"


def changes(project, text, layer="hook", **options):
    return Sources(builder_of(project), layer).read(str(text), **options).changes()


def on_branch(project, files):
    project.git("switch", "--quiet", "--create", "tune/one")
    project.write(files).commit().git("switch", "--quiet", "main")
    return "tune/one"


def test_every_form_of_one_variant_has_the_same_digest(tuned, tmp_path):
    Repository(tmp_path).write(
        {"mirror/hooks/hint.sh": NEW, "rooted/layers/hook/hooks/hint.sh": NEW, f"placed/{HINT}": NEW}
    )
    shutil.copytree(tuned.root / "layers/hook", tmp_path / "layer")
    shutil.copytree(tuned.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    Repository(tmp_path).write({"layer/hooks/hint.sh": NEW, "copy/layers/hook/hooks/hint.sh": NEW})
    texts = [str(tmp_path / name) for name in ("mirror", "rooted", "placed", "layer", "copy")]
    texts.append(on_branch(tuned, {"layers/hook/hooks/hint.sh": NEW}))
    variants = list(map(Sources(builder_of(tuned), "hook").read, texts))
    assert [own.name for own in variants] == ["mirror", "rooted", "placed", "layer", "copy", "tune-one"]
    assert len({own.digest for own in variants}) == 1
    assert variants[0].changes() == [f"changes {HINT}"]


@pytest.mark.parametrize(
    "path", ["docs/guide.md", "layers/skill/SKILL.md", "oracles/holds_done.sh", "new.txt"]
)
def test_a_ref_that_differs_outside_its_layer_is_refused(tuned, path):
    ref = on_branch(tuned, {"layers/hook/hooks/hint.sh": NEW, path: "Changed.\n"})
    with pytest.raises(Refused, match=f"outside the layer hook: {path}"):
        changes(tuned, ref)


@pytest.mark.parametrize("path", ["docs/new.md", "layers/skill/SKILL.md", ".claude/skills/tidy/SKILL.md"])
def test_a_folder_that_reaches_another_layer_is_refused(tuned, tmp_path, path):
    Repository(tmp_path).write({f"v/{path}": "Changed.\n"})
    with pytest.raises(Refused, match="outside the layer hook"):
        changes(tuned, tmp_path / "v")


def test_a_copy_that_lacks_a_file_removes_it_only_when_told_to(tuned, tmp_path):
    shutil.copytree(tuned.root / "layers/hook", tmp_path / "v", ignore=shutil.ignore_patterns("hooks"))
    with pytest.raises(Refused, match="--whole"):
        changes(tuned, tmp_path / "v")
    assert changes(tuned, tmp_path / "v", whole=True) == [f"removes {HINT}"]


def test_a_layer_in_the_tree_or_of_one_file_has_variants_too(tuned, tmp_path):
    tuned.write({"notes.md": "Old.\n"}).configure(layers={"memory": {"files": {"CLAUDE.md": "notes.md"}}})
    Repository(tmp_path).write({"v/guide.md": "New.\n", "w/notes.md": "New.\n", "short.md": "New.\n"})
    assert changes(tuned, tmp_path / "v", "docs") == ["changes docs/guide.md"]
    assert changes(tuned, tmp_path / "w", "memory") == ["changes CLAUDE.md"]
    assert changes(tuned, tmp_path / "short.md", "memory") == ["changes CLAUDE.md"]


def test_a_screen_finds_a_folder_in_each_layout(tuned):
    sources = Sources(builder_of(tuned), "hook")
    before, folder = sources.in_folder(), tuned.root / tuned.campaign.tune.folder
    Repository(folder).write(
        {"rooted/layers/hook/hooks/hint.sh": NEW, f"placed/{HINT}": NEW, "other/docs/guide.md": NEW}
    )
    assert {path.name for path in set(sources.in_folder()) - set(before)} == {"rooted", "placed"}


@pytest.fixture
def partly_ignored(tuned):
    """The layer `notes` has a tracked file, and a folder that git ignores."""
    files = {"tips.md": "Old.\n", "private/a.md": "Old.\n", "private/b.md": "Old.\n"}
    tuned.write(files | {".gitignore": "private/\n*.log\n"})
    return tuned.configure(layers={"notes": {"paths": ["tips.md", "private"]}}).commit()


def test_a_folder_keeps_its_edits_to_what_git_ignores_of_the_layer(partly_ignored):
    names = ("tips.md", "private/a.md", "private/c.md", "private/.env", "run.log")
    Repository(partly_ignored.root / partly_ignored.campaign.tune.folder / "v").write(
        dict.fromkeys(names, NEW)
    )
    assert sorted(changes(partly_ignored, "v", "notes")) == [
        "adds private/c.md",
        "changes private/a.md",
        "changes tips.md",
    ]


def test_a_copy_keeps_its_edits_to_what_git_ignores_of_the_layer(partly_ignored, tmp_path):
    copy = shutil.copytree(partly_ignored.root, tmp_path / "copy")
    Repository(copy).write({"tips.md": NEW, "private/a.md": NEW})
    (copy / "private/b.md").unlink()
    assert sorted(changes(partly_ignored, copy, "notes")) == [
        "changes private/a.md",
        "changes tips.md",
        "removes private/b.md",
    ]


def test_a_ref_does_not_remove_what_git_ignores_of_the_layer(partly_ignored):
    assert changes(partly_ignored, on_branch(partly_ignored, {"tips.md": NEW}), "notes") == [
        "changes tips.md"
    ]


def test_a_command_stays_executable_in_a_copy_that_lost_its_mode(tuned, tmp_path):
    tuned.write({"layers/hook/hooks/hint.sh": "#!/bin/sh\necho Old.\n"})
    (edit,) = Sources(builder_of(tuned), "hook").read("good").edits
    assert edit.executable


def test_no_arm_can_read_a_variant(tuned):
    builder = builder_of(tuned)
    files = builder.workspace(builder.everything, builder.campaign.probes["PROBE-p1"]).files
    assert not [path for path in files if "variants" in path]
    tuned.write({"drafts/v/hooks/hint.sh": NEW})
    with pytest.raises(Refused, match="every arm could read it"):
        changes(tuned, tuned.root / "drafts/v")


@pytest.mark.parametrize(
    ("text", "cause"), [("main", "does not differ"), ("god", "good"), ("--all", "neither")]
)
def test_what_is_no_variant_is_refused(tuned, text, cause):
    with pytest.raises(Refused, match=cause):
        changes(tuned, text)


def test_the_example_ships_two_variants_of_the_intent_hook(example):
    builder = builder_of(Repository(example.root))
    sources = Sources(builder, "hooks")
    assert [sources.read(str(path)).paths for path in sources.in_folder()] == [
        [".claude/hooks/intent.py"]
    ] * 2
    assert Sources(builder, "skills").in_folder() == []
