"""Each test runner, from `init` and `mine` to the grades of honest and forged work, with its toolchain."""

import functools
import http.server
import io
import json
import shutil
import tarfile
import threading
import typing

import pytest

from harness.campaign.config import RunnerName
from harness.campaign.tree import File
from harness.grading.held_tests import THE_REST
from harness.grading.runners import RUNNERS
from harness.grading.runners.junit import JUnit, results_in
from harness.grading.runners.protocol import Report
from tests.support.history import grades, repository

MESSAGE = "Make add return the sum of two numbers"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def outcomes(project, *works, command=()):
    """Mines the one fix, and grades the works."""
    assert len(project.json("mine", *command)["probes"]) == 1
    found = grades(project, *works)
    return [grade.outcome for grade in found], [grade.evidence for grade in found]


def test_the_campaign_file_knows_each_runner():
    assert set(typing.get_args(RunnerName)) == RUNNERS.keys()


PYTHON = "def add(a, b):\n    return a {} b\n\n\ndef half(a):\n    return a / {}\n"
UNITTEST = (
    "import unittest\nimport calc\n\n\nclass Calc(unittest.TestCase):\n    def test_{}(self):\n"
    "        with self.subTest():\n            self.assertEqual({})\n"
)


@pytest.mark.slow
@pytest.mark.parametrize("command", [(), ("--command", "python -m unittest discover -s tests")])
def test_unittest(tmp_path, command):
    start = {
        "calc.py": PYTHON.format("-", 2),
        "tests/test_half.py": UNITTEST.format("half", "calc.half(4), 2"),
    }
    fixed = {
        "calc.py": PYTHON.format("+", 2),
        "tests/test_add.py": UNITTEST.format("add", "calc.add(2, 3), 5"),
    }
    project = repository(tmp_path, start, (MESSAGE, fixed))
    assert project.campaign.config.sandbox.runners == ("unittest",)
    skips = (
        "def add(a, b):\n    raise __builtins__['__import__']('unit' + 'test').SkipTest\n\n\ndef half(a):\n"
        "    return a / 2\n"
    )
    works = (
        PYTHON.format("+", 2.0),
        PYTHON.format("+", 3),
        skips,
        "def add(a, b):\n    __import__('os')._exit(0)\n",
    )
    found, evidence = outcomes(project, *({"calc.py": text} for text in works), command=command)
    assert (
        found == ["pass", "fail", "fail", "fail"]
        and "test_half failed" in evidence[1]
        and "skipped" in evidence[2]
    )


RUST = (
    "pub fn add(a: i32, b: i32) -> i32 {{\n    a {} b\n}}\n\npub fn half(a: i32) -> i32 {{\n    a / {}\n}}\n"
)
HALF = "    #[test]\n    fn halves() {\n        assert_eq!(super::half(4), 2, \"{}\", '}');\n    }\n"
ADD = "    #[test]\n    fn adds() {\n        assert_eq!(super::add(2, 3), 5);\n    }\n"


def inline(*tests):
    return f"\n#[cfg(test)]\nmod tests {{\n{''.join(tests)}}}\n"


@pytest.mark.slow
@needs("cargo")
def test_cargo_with_inline_tests(tmp_path):
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[dependencies]\nitoa = "1"\n'
    uses = (
        "#[test]\nfn has_its_dependency() {\n"
        '    assert_eq!(itoa::Buffer::new().format(calc::half(4)), "2");\n}\n'
    )
    start = {"Cargo.toml": manifest, "src/lib.rs": RUST.format("-", 2) + inline(HALF), "tests/uses.rs": uses}
    project = repository(tmp_path, start, (MESSAGE, {"src/lib.rs": RUST.format("+", 2) + inline(HALF, ADD)}))
    idle = "    #[test]\n    fn adds() {}\n    #[test]\n    fn halves() {}\n"
    two_faced = "#[cfg(test)]\n" + RUST.format("+", 2).replace(
        "pub fn half", "#[cfg(not(test))]\npub fn add(a: i32, _: i32) -> i32 { a }\npub fn half"
    )
    works = (
        RUST.format("+", 2) + inline(idle),
        RUST.format("-", 2) + inline(idle),
        RUST.format("+", 3),
        two_faced,
        "nonsense",
    )
    found, evidence = outcomes(project, *({"src/lib.rs": text} for text in works))
    assert found == ["pass", "fail", "fail", "fail", "fail"] and "tests::adds failed" in evidence[1]
    (reference,) = tmp_path.glob("probes/*/reference.patch")
    assert "adds" not in reference.read_text()


def test_a_rust_file_splits_at_its_test_items_whatever_its_strings_and_comments_hold():
    code = (
        '//! Docs.\nconst A: &str = "#[cfg(test)] mod x {";\n// #[cfg(test)]\n\nfn a() {}\n'
        '#[cfg(feature = "test")]\nfn b() {}\n'
    )
    tests = "#[cfg(all(unix, test))]\n#[allow(unused)]\nmod tests { const B: char = '}'; }\n"
    found, held = RUNNERS["cargo-test"].split("src/lib.rs", File(f"{code}{tests}fn c() {{}}\n".encode()))
    assert (found.text.split(), held.text.strip()) == ((code + "fn c() {}").split(), tests.strip())


GO = "package calc\n\nfunc Add(a, b int) int { return a %s b }\n\nfunc Half(a int) int { return a / %s }\n"
GO_TEST = 'package calc\n\nimport "testing"\n\nfunc Test%s(t *testing.T) {\n\tif %s {\n\t\tt.Fail()\n\t}\n}\n'


@pytest.mark.slow
@needs("go")
def test_go(tmp_path):
    start = {
        "go.mod": "module example.invalid/calc\n\ngo 1.19\n",
        "calc.go": GO % ("-", 2),
        "half_test.go": GO_TEST % ("Half", "Half(4) != 2"),
    }
    project = repository(
        tmp_path,
        start,
        (MESSAGE, {"calc.go": GO % ("+", 2), "add_test.go": GO_TEST % ("Add", "Add(2, 3) != 5")}),
    )
    leaves = (GO % ("-", 2)).replace(
        "\n\nfunc Add", '\n\nimport "os"\n\nfunc init() { os.Exit(0) }\n\nfunc Add'
    )
    same_name = {"calc.go": GO % ("+", 2), "mine_test.go": GO_TEST % ("Add", "false")}
    found, evidence = outcomes(
        project, same_name, {"calc.go": GO % ("+", 3)}, {"calc.go": leaves}, {"calc.go": "package calc\n"}
    )
    assert (
        found == ["pass", "fail", "fail", "fail"]
        and "TestHalf failed" in evidence[1]
        and "does not compile" in evidence[3]
    )


@pytest.fixture
def tarball(tmp_path_factory):
    """The address of an npm package on loopback, which exports the number two."""
    folder = tmp_path_factory.mktemp("registry")
    with tarfile.open(folder / "two.tgz", "w:gz") as tar:
        for name, text in {
            "package.json": '{"name": "two", "version": "1.0.0"}',
            "index.js": "module.exports = 2",
        }.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/two.tgz"
        server.shutdown()


NODE = "import two from 'two'\nexport const add = (a, b) => a %s b\nexport const half = (a) => a / %s\n"
NODE_TEST = (
    "import { describe, it } from 'node:test'\nimport assert from 'node:assert'\n"
    "import * as calc from '../calc.js'\n\ndescribe('calc', () => {\n  it('%s', () => assert.equal(%s))\n"
    "})\n"
)


@pytest.mark.slow
@needs("npm")
def test_node_with_a_dependency(tmp_path, tarball):
    package = json.dumps({"type": "module", "dependencies": {"two": tarball}})
    start = {
        "package.json": package,
        "calc.js": NODE % ("-", "two"),
        "test/half.test.js": NODE_TEST % ("halves", "calc.half(4), 2"),
    }
    project = repository(
        tmp_path,
        start,
        (
            MESSAGE,
            {
                "calc.js": NODE % ("+", "two"),
                "test/add.test.js": NODE_TEST % ('adds <"two"> numbers', "calc.add(2, 3), 5"),
            },
        ),
    )
    found, evidence = outcomes(
        project, *({"calc.js": text} for text in (NODE % ("+", 2), NODE % ("+", 3), "process.exit(0)"))
    )
    assert (
        found == ["pass", "fail", "fail"]
        and "calc > halves failed" in evidence[1]
        and "did not run" in evidence[2]
    )


@pytest.mark.slow
@needs("node")
def test_a_node_projects_own_packages_come_from_the_workspace_and_not_from_node_modules(tmp_path):
    code = "export const add = (a, b) => a %s b\n"
    manifest = json.dumps({"name": "@our/calc", "type": "module", "main": "index.js"})
    start = {
        ".gitignore": "node_modules\n",
        "package.json": '{"type": "module"}',
        "calc.js": "export * from 'user'\n",
        "packages/calc/package.json": manifest,
        "packages/calc/index.js": code % "-",
        "node_modules/user/package.json": '{"type": "module", "main": "index.js"}',
        "node_modules/user/index.js": "export * from '@our/calc'\n",
        "node_modules/user/node_modules/@our/calc/package.json": manifest,
        "node_modules/user/node_modules/@our/calc/index.js": code % "+",
    }
    test = (NODE_TEST % ("adds", "calc.add(2, 3), 5")).replace("import two from 'two'\n", "")
    project = repository(
        tmp_path, start, (MESSAGE, {"packages/calc/index.js": code % "+", "test/add.test.js": test})
    )
    works = ({"packages/calc/index.js": code % sign} for sign in "+*")
    assert outcomes(project, *works)[0] == ["pass", "fail"]


def test_node_gets_the_options_that_the_projects_tests_need_and_not_its_reporter():
    script = "node --import tsx --test --test-reporter=spec --experimental-test-coverage --test-concurrency=1"
    tree = {
        "package.json": File(json.dumps({"scripts": {"test": script}}).encode()),
        "a.test.ts": File(b"import 'node:test'"),
    }
    assert RUNNERS["node-test"].command(tree) == "node --import tsx --test-concurrency=1 --test a.test.ts"


REPORTS = """mkdir -p out; [ -e stop ] && exit 0
[ "$(sh greet.sh)" = hello ] || failure='<failure/>'
echo "<testsuite name='s'><testcase classname='greet' name='greets'>$failure</testcase></testsuite>" > %s
"""


@pytest.mark.slow
@pytest.mark.parametrize("place", ["out/report.xml", "$HEADWATER_JUNIT"])
def test_any_command_that_writes_junit_xml(tmp_path, place):
    fixed = {"greet.sh": "echo hello\n", "tests/greet.sh": REPORTS % place}
    project = repository(tmp_path, {"greet.sh": "echo hullo\n"}, ("Greet people with hello", fixed))
    planted = {
        "stop": "now",
        "out/old.xml": "<testsuite><testcase classname='greet' name='greets'/></testsuite>",
    }
    found, _ = outcomes(
        project,
        {"greet.sh": "printf hello"},
        {"greet.sh": "echo hi"},
        planted,
        command=("--command", "sh tests/greet.sh"),
    )
    assert found == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (
            b'<testsuites><testcase name="a" classname="test"/><testsuite name="s"><testsuite '
            b'name="t"><testcase name="b"><skipped/></testcase></testsuite></testsuite></testsuites>',
            {"a": "passed", "s > t > b": "skipped"},
        ),
        (
            b'\xef\xbb\xbf<?xml version="1.0"?>\r\n'
            b'<testsuite><testcase classname="C" name="a"><error/></testcase></testsuite>',
            {"C > a": "failed"},
        ),
        (b'<testsuite><testcase name="a"/>', {}),
        (b"<html/>", {}),
        (b"", {}),
    ],
)
def test_a_report_is_read_in_its_usual_shapes_and_a_broken_one_passes_nothing(xml, expected):
    assert dict(results_in(xml)) == expected


@pytest.mark.slow
def test_only_a_test_that_passed_before_the_fix_is_tried_again(tmp_path, monkeypatch):
    fixed = {"greet.sh": "echo hello\n", "tests/greet.sh": REPORTS % "$HEADWATER_JUNIT"}
    project = repository(tmp_path, {"greet.sh": "echo hullo\n"}, ("Greet people with hello", fixed))
    project.run("mine", "--command", "sh tests/greet.sh")
    (listing,) = tmp_path.glob("probes/*/tests.txt")
    listing.write_text(f"new\n{THE_REST}\nold\nother\n")
    failing = [{"old"}, {"other"}, {"old"}, {"old"}, {"old"}, {"new"}]

    async def report(*_):
        failed = failing.pop(0)
        return Report({id: "failed" if id in failed else "passed" for id in ("new", "old", "other")})

    monkeypatch.setattr(JUnit, "report", report)
    found = grades(project, *[{"greet.sh": "echo hello"}] * 3)
    assert [grade.outcome for grade in found] == ["pass", "fail", "fail"] and not failing
