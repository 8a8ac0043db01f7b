import os

import pytest

from harness.agents.log import parse_log
from harness.campaign.tree import File
from harness.gateway.scripted import ScriptedCall
from harness.grading.rubric import Submission
from tests.support.contexts import bash, context_of, scripted
from tests.support.project import small_project

BINARY = bytes(range(256))


async def test_odd_files_survive_the_build_the_capture_the_store_and_the_grading_copy(tmp_path):
    names = {
        "run me.sh": "#!/bin/sh\n",
        "café/ñ.bin": BINARY,
        "empty": "",
        'q"\\\n.txt': "a\r\n",
        "old/x": "x",
    }
    project = small_project(tmp_path).write(names | {".gitattributes": "* text=auto eol=lf\n"})
    (tmp_path / "link").symlink_to("café")
    seen = (
        "test -x 'run me.sh' -a -L link -a -f empty && wc -c < link/ñ.bin; git status --porcelain run* café"
    )
    work = (
        "chmod -x 'run me.sh'; cp café/ñ.bin 'né w.bin'; : > void; ln -s /etc/passwd out; rm link; "
        "printf '#!/bin/sh' > tool; chmod +x tool; git mv old moved; touch $(printf 'bad\\377')"
    )
    same = "test ! -x 'run me.sh' -a -x tool -a -L out -a -f void -a ! -e old -a ! -L link"
    same += " -a -f moved/x -a -f bad?"
    project.configure(oracles={"out-1": {"command": f"{same} && cmp café/ñ.bin 'né w.bin' && echo same"}})
    async with context_of(project) as context:
        attempt = await scripted(context, [], bash(seen), bash(work))
        stored = context.store.content.change(context.store.content.put_tree(attempt.change))
        grade = await context.executor.grade(
            context.rubrics.of(context.campaign.probes["PROBE-p1"]), Submission(stored, b"")
        )
    assert parse_log(attempt.log).calls[0].result == "256"
    assert stored == {
        "run me.sh": File(b"#!/bin/sh\n"),
        "né w.bin": File(BINARY),
        "void": File(b""),
        "out": File(b"/etc/passwd", "symlink"),
        "link": None,
        "tool": File(b"#!/bin/sh", "executable"),
        "old/x": None,
        "moved/x": File(b"x"),
        os.fsdecode(b"bad\xff"): File(b""),
    }
    assert (grade.outcome, grade.evidence) == ("pass", "same")


async def test_nothing_that_the_session_does_to_git_hides_its_change(tmp_path):
    project = small_project(tmp_path).write({".gitignore": "build/\n*.log\n!kept.log\n", "a": "1", "b": "2"})
    work = (
        "git update-index --assume-unchanged a; cp -p b a; echo new > new; git add new; git commit -qm x; "
        "echo hidden > hidden; echo hidden >> .gitignore; mkdir build; touch build/o x.log kept.log; "
        "rm -rf .git; ln -s / .git"
    )
    async with context_of(project) as context:
        attempt = await scripted(context, [], bash(work))
    assert set(attempt.change) == {"a", "new", "hidden", ".gitignore", "kept.log"}


async def test_an_ignored_folder_that_a_reference_writes_in_is_captured(tmp_path):
    async with context_of(small_project(tmp_path).write({".gitignore": "out/\nbuild/\n"})) as context:
        attempt = await scripted(context, [], bash("mkdir out build; touch out/other.txt build/o"))
    assert set(attempt.change) == {"out/other.txt"}


async def captured(tmp_path, work, files=()):
    async with context_of(small_project(tmp_path).write(dict(files)), agent="api") as context:
        output = await scripted(context, [], ScriptedCall("bash", {"command": work}))
    return set(output.change), parse_log(output.log).notes


@pytest.mark.parametrize(
    ("work", "change"),
    [
        ("echo '!lib/' >> .gitignore; touch lib/b.log", {".gitignore", "lib/a.py"}),
        ("echo 'from lib.a import x' > main.py", {"main.py", "lib/a.py"}),
        ("echo 'import lib' > main.py; truncate -s 3M lib/large", {"main.py"}),
        ("echo 'import os' > main.py", {"main.py"}),
    ],
)
async def test_an_ignored_folder_is_captured_if_the_session_frees_it_or_uses_it(tmp_path, work, change):
    made = f"mkdir -p lib/__pycache__; touch lib/a.py lib/__pycache__/a.pyc; {work}"
    assert (await captured(tmp_path, made, {".gitignore": "lib/\n*.log\n"}))[0] == change


BRANCH = "git switch -qc {0}; echo {0} > fix; git add fix; git commit -qm fix; git switch -q main"


@pytest.mark.parametrize(
    ("work", "change", "notes"),
    [
        (BRANCH.format("a"), {"fix"}, ("graded the work in the branch a",)),
        (f"{BRANCH.format('a')}; git merge -q a", {"fix"}, ()),
        ("git switch -qc a; echo a > fix; git add fix; git commit -qm a; echo b > fix", {"fix"}, ()),
        ("git worktree add -q wt; echo a > wt/fix", {"fix"}, ("graded the work in the worktree /work/wt",)),
        (
            "git worktree add -q '/tmp/a b' -b b; cd '/tmp/a b'; "
            "echo a > fix; git add .; git commit -qm a; rm README.md",
            {"fix", "README.md"},
            ("graded the work in the worktree /tmp/a b",),
        ),
        (
            f"{BRANCH.format('a')}; echo b > README.md",
            {"README.md"},
            ("not graded: the work in the branch a",),
        ),
        (f"{BRANCH.format('a')}; echo b > new", {"new"}, ("not graded: the work in the branch a",)),
        (
            f"{BRANCH.format('a')}; git switch -q a; {BRANCH.format('b')}",
            {"fix"},
            ("graded the work in the branch b",),
        ),
        (
            "git checkout -q --detach; touch fix; git add .; git commit -qm a; git checkout -q main",
            {"fix"},
            ("graded the work in a detached commit",),
        ),
        (
            "git worktree add -q /tmp/wt; touch repro /tmp/wt/repro /tmp/wt/fix",
            {"fix", "repro"},
            ("graded the work in the worktree /tmp/wt",),
        ),
        ("git clone -q . /tmp/c; touch /tmp/c/fix", set(), ("not graded: the work in the clone /tmp/c",)),
        ("echo b > README.md; git stash -q", set(), ("not graded: the work in the stash",)),
    ],
)
async def test_work_elsewhere_is_graded_if_it_is_the_only_work_and_named_if_not(
    tmp_path, work, change, notes
):
    assert await captured(tmp_path, work) == (change, notes)


async def test_two_branches_are_two_guesses_and_neither_is_graded(tmp_path):
    change, (note,) = await captured(tmp_path, f"{BRANCH.format('a')}; {BRANCH.format('b')}")
    assert not change and note.startswith("not graded") and "branch a" in note and "branch b" in note
