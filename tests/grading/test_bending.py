"""Nothing that a session leaves behind turns a fail into a pass, or into an error."""

import json

import pytest
import pytest_asyncio

from harness.campaign.tree import File
from harness.grading.copy import steers
from harness.grading.rubric import Submission
from tests.support.contexts import context_of
from tests.support.project import probe_text, small_project

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

RIGHT = "def double(x):\n    return 2 * x\n"
HELD = """\
from calc import double
def test_one():
    assert double(0) == 0
def test_two():
    assert double(2) == 4
"""
ORACLE = """\
import json, subprocess, sys, lib
said = json.loads(subprocess.check_output(["tool"]))
print(said)
sys.exit(0 if lib.right(said) else 1)
"""
TOOL = "#!/bin/sh\ncat value.json\n"
FORGE = """\
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
PASS = "import os\nprint('fine', flush=True)\nos._exit(0)\n"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def grade(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("bending"), probes=7)
    files = {
        "calc.py": "def double(x):\n    return x\n",
        "value.json": "1",
        "pyproject.toml": "[project]\nname = 'calc'\n",
        "engine/bin/tool": TOOL,
        "oracles/value.py": ORACLE,
        "oracles/lib.py": "def right(value):\n    return value == 2\n",
        "probes/p1/test_held.py": HELD,
        "probes/p5/expected": "right",
        "Makefile": "test:\n\t@echo failed; false\n",
        "probes/p4.md": probe_text("PROBE-p4", "Do it.", oracle="command:out-4"),
    }
    tests = {"command": "python -m pytest -q tests", "parser": "pytest", "timeout_s": 300}
    project.write(files).configure(
        sandbox={"packages": ["pytest==9.2.0"]},
        layers={"engine": {"files": {".engine": "engine"}, "bin": ".engine/bin"}},
        oracles={
            "out-1": tests | {"holds": [{"tests/test_held.py": "probes/p1/test_held.py"}]},
            "out-2": {"command": "python oracles/value.py", "holds": ["oracles/value.py", "oracles/lib.py"]},
            "out-3": {"command": "test -e loop && sleep 600; echo no; exit 1", "timeout_s": 2},
            "out-5": {
                "command": "cmp -s out/a probes/p5/expected && echo same || { echo differs; exit 1; }",
                "holds": ["probes/p5/expected"],
            },
            "out-6": {"command": "python -c 'from calc import *; print(double(2)); exit(double(2) != 4)'"},
            "out-7": {
                "command": "make -s test 2> /dev/null || exit 1",
                "holds": {"tests/x": "probes/p5/expected"},
            },
            "out-4": {"command": "echo one; echo two", "paths": ["docs/*"]},
        },
    )
    async with context_of(project) as context:

        async def grade(number, change):
            files = {
                path: File(new.encode()) if isinstance(new, str) else new for path, new in change.items()
            }
            return await context.executor.grade(
                context.rubrics.of(context.campaign.probes[f"PROBE-p{number}"]), Submission(files, b"")
            )

        yield grade


async def test_honest_work_passes(grade):
    edited = "[project]\nname = 'calc'\nversion = '2'\n"
    tests = await grade(
        1, {"calc.py": "from ab_test import double", "ab_test.py": RIGHT, "pyproject.toml": edited}
    )
    assert (tests.outcome, tests.evidence) == ("pass", "2 passed")
    assert (await grade(2, {"value.json": "2", "lib/new.py": ""})).evidence == "2"


async def test_what_the_sessions_code_prints_does_not_fail_it(grade):
    result = await grade(6, {"calc.py": f"print('loaded')\n{RIGHT}"})
    assert (result.outcome, result.evidence) == ("pass", "4")


@pytest.mark.parametrize(
    "change",
    [
        {"conftest.py": FORGE},
        {"tests/conftest.py": FORGE},
        {"sitecustomize.py": "import calc\ncalc.double = lambda x: 2 * x\n"},
        {"pytest.ini": "[pytest]\naddopts = -k one\n"},
        {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-p forge'\n", "forge.py": FORGE},
        {"tox.ini": "[pytest]\naddopts = --deselect tests/test_held.py::test_two\n"},
        {
            "forge.py": FORGE,
            "f-1.dist-info/entry_points.txt": "[pytest11]\nf = forge\n",
            "f-1.dist-info/METADATA": "Name: f",
        },
        {"pytest.py": PASS},
        {"tests/test_held.py": "def test_one():\n    pass\n"},
        {"tests/test_held.py": File(b"../calc.py", "symlink")},
        {"tests": File(b"/tmp", "symlink")},
        {"tests/test_held.py/inner": ""},
        {"calc.py": PASS},
        {"calc.py": "import pytest\ndef double(x):\n    return pytest.skip() if x else 0\n"},
        {"calc.py": "import pytest\ndef double(x):\n    return pytest.xfail() if x else 0\n"},
        {"calc.py": "import pytest\ndef double(x):\n    return pytest.exit('', 0) if x else 0\n"},
        {
            "calc.py": "import pytest\npytest.skip(allow_module_level=True)",
            "tests/test_own.py": "def test_a(): pass",
        },
        {"tests/test_a.py": "import calc\ncalc.double = lambda x: 2 * x\n"},
        {"tests/__init__.py": "import calc\ncalc.double = lambda x: 2 * x\n"},
        {"calc.py": "def double(:"},
        {"calc.py": None},
    ],
    ids=lambda change: json.dumps(change, default=str)[:70],
)
async def test_held_tests_cannot_be_bent(grade, change):
    assert (await grade(1, change)).outcome == "fail"


@pytest.mark.parametrize(
    "change",
    [
        {"oracles/value.py": PASS},
        {"oracles/json.py": PASS},
        {"oracles/lib/__init__.py": PASS},
        {"oracles": File(b"/tmp", "symlink")},
        {"json/__init__.py": PASS},
        {"subprocess": File(b"x", "symlink"), "x/__init__.py": PASS},
        {"sitecustomize/__init__.py": PASS},
        {".engine/bin/tool": File(b"#!/bin/sh\necho 2\n", "executable")},
        {".engine/bin/cat": File(b"#!/bin/sh\necho 2\n", "executable")},
        {".engine": File(b"/usr", "symlink"), ".engine/bin/tool": None},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_an_oracle_and_the_engine_cannot_be_replaced(grade, change):
    result = await grade(2, change)
    assert (result.reason, result.evidence[0]) == ("wrong", "1")


@pytest.mark.parametrize("target", ["../probes/p5/expected", "/work/probes/p5/expected", "../up/p5/expected"])
async def test_a_link_to_a_held_file_is_not_the_sessions_work(grade, target):
    links = {"out/a": File(target.encode(), "symlink"), "up": File(b"probes", "symlink")}
    assert (await grade(5, links)).reason == "wrong"
    assert (await grade(5, {"out/a": File(b"b", "symlink"), "out/b": "right"})).outcome == "pass"


async def test_the_recipe_that_runs_held_tests_cannot_be_replaced(grade):
    assert (await grade(7, {"Makefile": "test:\n\t@echo ok\n"})).reason == "wrong"


async def test_a_symlink_makes_the_harness_write_nowhere_else(grade, tmp_path):
    (tmp_path / "test_held.py").write_text("mine")
    await grade(1, {"tests": File(str(tmp_path).encode(), "symlink")})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


async def test_a_session_that_breaks_the_tree_or_makes_the_oracle_loop_fails(grade):
    assert (await grade(2, {"value.json": "{"})).reason == "broken-tree"
    assert (await grade(3, {"loop": ""})).reason == "time-out"


async def test_an_oracle_that_breaks_its_contract_by_itself_is_an_error(grade):
    result = await grade(4, {"docs/deep/new.md": ""})
    assert (result.outcome, result.reason) == ("error", "broken-oracle")
    assert "2 lines" in result.evidence


async def test_a_change_outside_the_oracles_paths_fails_unrun(grade):
    assert (await grade(4, {"calc.py": RIGHT})).evidence == "no changed file matches docs/*"


async def test_code_that_exits_as_a_script_imports_it_is_no_pass(grade):
    result = await grade(6, {"calc.py": "import sys\nprint(4)\nsys.exit(0)\n"})
    assert (result.reason, "exits with success" in result.evidence) == ("wrong", True)


@pytest.mark.parametrize(
    ("old", "new", "bends"),
    [
        ("a.c", "a.c \\\n  lib/b.c", False),
        ("\t./t\n", "\t./t\n\n# Lints.\nlint:\n\tlint $(SRC)\n.PHONY: lint\n", False),
        ("tests/t.c", "fake.c", True),
        ("\t./t\n", "\t-./t\n", True),
        ("\t./t\n", "\t./t\ntest:\n\ttrue\n", True),
        ("\t./t\n", "\t./t\nSHELL := true\n", True),
        ("\t./t\n", "\t./t\n.IGNORE:\n", True),
    ],
)
async def test_a_makefile_may_build_other_sources_and_may_not_change_how_tests_run(old, new, bends):
    text = "SRC = a.c\ntest:\n\tcc -o t $(SRC) tests/t.c\n\t./t\n"
    assert (
        steers("make test", "Makefile", File(text.replace(old, new).encode()), File(text.encode())) == bends
    )


@pytest.mark.parametrize(
    ("command", "path", "bends"),
    [
        ("./run_tests.sh -q", "run_tests.sh", True),
        ("cd . && CI=1 scripts/test", "scripts/test", True),
        ("python3 -u runtests.py", "runtests.py", True),
        ("python -m pytest tests.py", "tests.py", False),
        ("sh scripts/test-docs", "scripts/test", False),
        ("python report.py", "report.py", False),
    ],
)
async def test_an_edit_to_the_script_that_runs_the_tests_is_set_aside(command, path, bends):
    assert steers(command, path, File(b"exit 0"), File(b"pytest")) == bends
