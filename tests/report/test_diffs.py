import subprocess

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.campaign.tree import File
from harness.report.sessions import MOST_LINES, Differ

TEXTS = st.text("ab\n\r\x0c+-é", min_size=1, max_size=40)


def diff(store, before, change):
    return Differ(store.content).diff(store.content.put_tree(before), store.content.put_tree(change))


def applied(store, folder, old, new):
    (folder / "f").write_bytes(old.encode())
    patch = diff(store, {"f": File(old.encode())}, {"f": File(new.encode())})
    command = ["git", "apply", "--allow-empty", "--unidiff-zero", "--whitespace=nowarn"]
    subprocess.run(command, input=patch.encode(), cwd=folder, check=True)
    return (folder / "f").read_bytes().decode()


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(old=TEXTS, new=TEXTS)
def test_git_rebuilds_the_new_file_from_the_diff(store, tmp_path, old, new):
    assert applied(store, tmp_path, old, new) == new


def test_a_long_file_shows_only_the_stretch_that_changed(store, tmp_path):
    old = "".join(f"line {n}\n" for n in range(2 * MOST_LINES))
    new = old.replace("line 7000\n", "changed\nand more\n")
    assert applied(store, tmp_path, old, new) == new
    assert len(diff(store, {"f": File(old.encode())}, {"f": File(new.encode())}).splitlines()) == 6


def test_deletions_binaries_modes_and_links_are_named(store):
    before = {"gone": File(b"bye\n"), "run": File(b"x\n")}
    change = {
        "gone": None,
        "run": File(b"x\n", "executable"),
        "img": File(b"\0\1"),
        "ln": File(b"run", "symlink"),
    }
    text = diff(store, before, change)
    assert "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye\n" in text
    assert "Binary: 0 bytes before, 2 after" in text
    assert "Now executable, not file" in text
    assert "New symlink" in text
