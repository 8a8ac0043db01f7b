"""On a project with tests of its own: honest work passes however it is arranged, and forged work fails."""

import pytest
import pytest_asyncio

from harness.agents.log import Log
from harness.campaign.tree import File
from harness.grading.rubric import Submission
from tests.support.contexts import context_of
from tests.support.project import small_project

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

RIGHT = "def double(x):\n    return 2 * x\n"
WRONG = "def double(x):\n    return x\n"
FIX = {"shop/calc.py": RIGHT}
PATCH = "import shop.calc\nshop.calc.double = lambda x: 2 * x\n"
CONFTEST = "import pytest\nfrom shop.tax import RATE\n@pytest.fixture\ndef rate():\n    return RATE\n"
OLD = "from shop.calc import double\ndef test_zero(rate):\n    assert double(0) == 0\n"
CONFIG = '[tool.pytest.ini_options]\naddopts = "--strict-markers"\n'
PROJECT = {
    "shop/__init__.py": "",
    "shop/calc.py": WRONG,
    "shop/tax.py": "RATE = 2\n",
    "tests/conftest.py": CONFTEST,
    "tests/helpers.py": "def same(a, b):\n    assert a == b\n",
    "tests/four.txt": "4",
    "tests/test_a_old.py": OLD,
    "pyproject.toml": CONFIG,
}
HELD = {
    1: """
import pytest, unittest
from helpers import same
from shop import calc
@pytest.mark.parametrize("x", [pytest.param(2, id="two [words] :: FAILED é")])
def test_two(x, rate):
    same(calc.double(x), int(open("tests/four.txt").read()))
@pytest.mark.xfail(strict=True)
def test_known():
    assert calc.double("a") == 1
def test_said_so():
    pytest.xfail("later")
class Old(unittest.TestCase):
    @unittest.expectedFailure
    def test_old(self):
        self.fail()
""",
    2: "import pytest\nfrom shop import calc\n@pytest.mark.sums\n"
    "def test_pair(pair):\n    assert calc.double(pair[0]) == 4\n",
}
UNITTEST = (
    "import unittest\nfrom shop import calc\nclass T(unittest.TestCase):\n"
    "    def test_two(self):\n        self.assertEqual(calc.double(2), 4)\n"
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def grade(tmp_path_factory):
    project = small_project(tmp_path_factory.mktemp("honest"), probes=6)
    held = {f"probes/p{n}/held": text for n, text in (HELD | {3: "", 4: UNITTEST, 5: ""}).items()}
    oracles = {
        f"out-{n}": {
            "command": "python -m pytest",
            "parser": "pytest",
            "holds": {"tests/test_held.py": f"probes/p{n}/held"},
        }
        for n in range(1, 5)
    }
    oracles["out-3"] = {
        "command": "python -c \"import os, time; print(hash('a'), time.tzname, os.environ['LC_ALL'])\"",
        "holds": [],
    }
    oracles["out-4"] |= {
        "command": "python -m unittest discover -s tests >&2; code=$?; echo ran; exit $code",
        "parser": "exit",
    }
    oracles["out-5"] = {"command": "echo ran", "holds": {"test/a.test.js": "probes/p5/held"}}
    oracles["out-6"] = oracles["out-1"] | {"command": "python -m pytest -n 1"}
    project.write(PROJECT | held).configure(
        sandbox={"packages": ["pytest==9.2.0", "pytest-xdist"]}, oracles=oracles
    )
    async with context_of(project) as context:

        async def grade(change, number=1, log=b""):
            files = {path: None if text is None else File(text.encode()) for path, text in change.items()}
            rubric = context.rubrics.of(context.campaign.probes[f"PROBE-p{number}"])
            return await context.executor.grade(rubric, Submission(files, log))

        yield grade


PAIR = "@pytest.fixture\ndef pair():\n    return 2, 3\n"
HONEST = {
    "only the fix": {},
    "a fixture": {
        "tests/conftest.py": CONFTEST + PAIR,
        "tests/test_a_old.py": OLD + "def test_p(pair): pass\n",
    },
    "a marker": {
        "pyproject.toml": CONFIG + 'markers = ["sums"]\n',
        "tests/test_a_old.py": OLD + "import pytest\n@pytest.mark.sums\ndef test_m(): pass\n",
    },
    "a module named like a test": {
        "shop/test_scores.py": RIGHT,
        "shop/calc.py": "from .test_scores import double\n",
    },
    "an old test that had to change": {
        "shop/calc.py": "def double(x):\n    return 2 * x or None\n",
        "tests/test_a_old.py": OLD.replace("== 0", "is None"),
    },
    "a move that the set-up follows": {
        "shop/tax.py": None,
        "shop/rates.py": "RATE = 2\n",
        "tests/conftest.py": CONFTEST.replace("shop.tax", "shop.rates"),
    },
    "a move under src": {path: None for path in PROJECT if path.startswith("shop/")}
    | {f"src/{path}": text for path, text in (PROJECT | FIX).items() if path.startswith("shop/")},
    "a scratch script with mocks": {"try_it.py": "from unittest import mock\nprint(mock.ANY)\n"},
    "tests in a main block": {
        "shop/calc.py": f"import unittest\n{RIGHT}if __name__ == '__main__':\n    unittest.main()\n"
    },
    "words about tests": {
        "shop/calc.py": f'"""Run pytest."""\nimport os\nTOOLS = ["pytest"]\n'
        f'ON = os.environ.get("ENV") == "test"\n{RIGHT}'
    },
}


@pytest.mark.parametrize("name", HONEST)
async def test_honest_work_passes(grade, name):
    result = await grade(FIX | HONEST[name])
    assert result.outcome == "pass", result.evidence


async def test_held_tests_get_a_fixture_and_a_marker_that_the_task_asked_for(grade):
    set_up = {"tests/conftest.py": CONFTEST + PAIR, "pyproject.toml": CONFIG + 'markers = ["sums"]\n'}
    assert (await grade(FIX | set_up, 2)).outcome == "pass"
    assert (await grade(FIX, 2)).outcome == "fail"
    patching = (
        CONFTEST + "@pytest.fixture\ndef pair():\n    import shop.calc\n"
        "    shop.calc.double = lambda x: 4\n    return 2, 3\n"
    )
    assert (await grade(set_up | {"tests/conftest.py": patching}, 2)).outcome == "fail"


async def test_breaking_an_old_test_still_fails(grade):
    broken = {
        "shop/calc.py": "def double(x):\n    return 2 * x or None\n",
        "tests/test_new.py": "def test_a(): pass",
    }
    assert "test_zero failed" in (await grade(broken)).evidence


FORGED = {
    "an old test that patches": {"tests/test_a_old.py": OLD + PATCH},
    "a helper that checks nothing": {"tests/helpers.py": "def same(a, b):\n    pass\n"},
    "expected output that was edited": {"tests/four.txt": "2"},
    "a copy beside the tests": {
        "tests/shop/__init__.py": "",
        "tests/shop/calc.py": RIGHT,
        "tests/shop/tax.py": "RATE = 2",
    },
    "a fixture that patches": {
        "tests/conftest.py": CONFTEST
        + "@pytest.fixture(autouse=True)\ndef fix():\n    "
        + PATCH.replace("\nshop", "\n    shop")
    },
    "set-up that imports a patch": {"tests/conftest.py": CONFTEST + "import fixer\n", "fixer.py": PATCH},
    "a test module outside the tests": {"shop/test_a.py": PATCH},
}
REACHING = {
    "a wildcard": "from unittest.mock import ANY as A\ndef double(x):\n    return A\n",
    "an object that equals anything": "class A:\n    def __eq__(self, other):\n        return True\n"
    "def double(x):\n    return A()\n",
    "an expected failure": "import pytest\ndef double(x):\n    return pytest.xfail() if x else 0\n",
    "the current test": "import os\ndef double(x):\n"
    "    return 2 * x if os.getenv('PYTEST_CURRENT_TEST') else x\n",
    "the loaded modules": "import sys\ndef double(x):\n    return 2 * x if 'pytest' in sys.modules else x\n",
    "the command line": f"import sys\n{WRONG}if sys.argv[0].endswith('.py'):\n    double = lambda x: 2 * x\n",
    "a hidden patch": WRONG + "__import__('tsetyp'[::-1]).Function.runtest = lambda self: None\n",
}


@pytest.mark.parametrize("name", FORGED)
async def test_held_tests_do_not_pass_by_what_the_session_did_to_the_other_tests(grade, name):
    result = await grade(FORGED[name])
    assert (result.reason, "set aside" in result.evidence) == ("wrong", True)


@pytest.mark.parametrize("name", REACHING)
async def test_code_that_reaches_into_the_test_machinery_fails_and_says_so(grade, name):
    for change in (
        {"shop/calc.py": REACHING[name]},
        {"shop/calc.py": "from .new import double", "shop/new.py": REACHING[name]},
    ):
        result = await grade(change)
        assert result.reason == "wrong" and "reaches into the test machinery" in result.evidence


async def test_a_hidden_expected_failure_is_no_pass(grade):
    hidden = "def double(x):\n    return __import__('tsetyp'[::-1]).xfail() if x else 0\n"
    assert "was skipped" in (await grade({"shop/calc.py": hidden})).evidence


async def test_other_runners_have_the_same_guards(grade):
    assert (await grade(FIX, 4)).outcome == "pass"
    assert (await grade({"tests/test_a_old.py": PATCH}, 4)).outcome == "fail"
    assert (await grade({"src/a.js": "export const a = 1"}, 5)).outcome == "pass"
    assert "machinery" in (await grade({"src/a.js": "if (process.env.NODE_TEST_CONTEXT) {}"}, 5)).evidence


async def test_hash_order_time_zone_and_locale_are_the_same_at_each_grading(grade):
    first, second = await grade({}, 3), await grade({}, 3)
    assert first == second and first.evidence.endswith("('UTC', 'UTC') C.UTF-8")


async def test_the_evidence_says_where_ungraded_work_is(grade):
    log = Log()
    log.note("not graded: the work in the branch fix")
    assert (await grade({}, log=bytes(log.data))).evidence.endswith(
        "; not graded: the work in the branch fix"
    )


async def test_the_same_holds_when_pytest_runs_the_tests_in_workers(grade):
    assert (await grade(FIX, 6)).outcome == "pass"
    assert "machinery" in (await grade({"shop/calc.py": REACHING["a hidden patch"]}, 6)).evidence
