"""The Python packages that `init` gives a sandbox, and their versions."""

import asyncio
import socket

import pytest

from harness.authoring.init.dependencies import python_needs, runners_of
from harness.campaign.tree import File
from harness.common.errors import Refused
from harness.sandbox.command import run
from harness.sandbox.protocol import Contents
from harness.workspace.python_project import locked_versions, own_names, packages_in
from tests.support.contexts import context_of
from tests.support.history import repository

LOCKED = '[[package]]\nname = "{}"\nversion = "{}"\n{}\n'


def installed(project):
    async def listing():
        code = (
            "import importlib.metadata as m; print(*(f'{d.name.lower()}=={d.version}' for d in "
            "m.distributions()))"
        )
        async with (
            context_of(project) as context,
            (await context.executor.local_backend()).open(Contents()) as box,
        ):
            return (await run(box, ["python", "-c", code], timeout=60)).stdout.decode().split()

    return dict(line.split("==") for line in asyncio.run(listing()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": '[project]\nname = "a"\ndependencies = ["six"]\n',
            "uv.lock": LOCKED.format("six", "1.15.0", ""),
        },
        {
            "pyproject.toml": '[tool.poetry]\nname = "a"\ndependencies = {six = "^1.10"}\n',
            "poetry.lock": LOCKED.format("six", "1.15.0", ""),
        },
        {
            "requirements.txt": "-c pins.txt\nsix\n",
            "pins.txt": "six==1.15.0 \\\n    --hash=sha256:0\n    # via a\n",
        },
    ],
)
def test_the_locked_version_is_installed(tmp_path, files):
    assert installed(repository(tmp_path, files))["six"] == "1.15.0"


@pytest.mark.slow
def test_the_projects_own_package_never_comes_from_a_registry_even_for_a_dependency(tmp_path):
    files = {"pyproject.toml": '[project]\nname = "Six"\n[dependency-groups]\ntest = ["python-dateutil"]\n'}
    found = installed(repository(tmp_path, files))
    assert "python-dateutil" in found and "six" not in found


def test_members_groups_and_the_extras_that_tests_import_are_all_provided(tmp_path):
    top = (
        '[project]\nname = "top"\ndependencies = ["core[fast]"]\n'
        'optional-dependencies = {a = ["attrs"], b = ["numpy"]}\n'
    )
    core = '[project]\nname = "core"\ndependencies = ["idna"]\noptional-dependencies = {fast = ["six"]}\n'
    files = {
        "pyproject.toml": top
        + '[dependency-groups]\ntest = ["pytest"]\ntests = ["toml"]\ndocs = ["sphinx"]\n',
        "packages/core/pyproject.toml": core + '[tool.uv]\ndev-dependencies = ["mock"]\n',
        "tests/test_a.py": "import attrs\n",
    }
    assert set(repository(tmp_path, files).campaign.config.sandbox.packages) == {
        "attrs",
        "idna",
        "mock",
        "pytest",
        "six",
        "toml",
    }


def test_a_lock_binds_each_fork_by_its_markers_and_no_package_from_another_source():
    old, new = "python_full_version < '3.11'", "python_full_version >= '3.11'"
    lock = LOCKED.format("a", "1", f'resolution-markers = ["{old}"]') + LOCKED.format(
        "a", "2", f'markers = "{new}"'
    )
    lock += LOCKED.format("b", "1", 'source = {editable = "."}') + LOCKED.format(
        "c", "1+cpu", 'source = {registry = "x"}'
    )
    assert locked_versions(lock, "uv.lock") == (f"a==1; ({old})", f"a==2; ({new})", "c==1")


def test_versions_that_only_conflicting_extras_tell_apart_become_a_range():
    marker = "resolution-markers = [\"python_full_version >= '3.11'\"]"
    lock = LOCKED.format("a", "0.10", marker) + LOCKED.format("a", "0.9", marker)
    assert locked_versions(lock, "uv.lock") == ("a>=0.9,<=0.10",)


def test_requirements_that_a_hook_of_hatch_fills_in_are_read():
    text = """[project]
name = "slim"
dynamic = ["dependencies"]
[tool.hatch.metadata.hooks.uv-dynamic-versioning]
dependencies = ["six>=1.16", "graph=={{ version }}"]
"""
    assert packages_in({"pyproject.toml": File(text.encode())})[0].requires == ["six>=1.16", "graph"]


def test_an_extra_that_conflicts_with_the_test_group_is_left_out():
    text = """[project]
name = "own"
optional-dependencies = {beta = ["six>=2"], plain = ["idna"]}
[dependency-groups]
dev = ["six<2", "pytest"]
[tool.uv]
conflicts = [[{extra = "beta"}, {group = "dev"}]]
"""
    tree = {"pyproject.toml": File(text.encode()), "tests/test_a.py": File(b"import six, idna")}
    assert python_needs(tree)[0] == ["six<2", "pytest", "idna"]


def test_init_leaves_out_a_runner_whose_packages_cannot_be_fetched(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{closed.getsockname()[1]}")
        tree = {
            "package.json": File(b'{"dependencies": {"left-pad": "1"}}'),
            "a.test.js": File(b"require('node:test')"),
        }
        runners, advice = runners_of(tree, tmp_path)
        assert runners == [] and "npm cannot reach its registry" in advice[0]
        (tmp_path / "node_modules").mkdir()
        assert runners_of(tree, tmp_path) == (["node-test"], [])


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('dependencies = "requests"', "'requests' under dependencies: Input should be a valid list"),
        ('optional-dependencies = ["a"]', "under extras: Input should be a valid dictionary"),
        ("[[dependency-groups]]", "pyproject.toml has a value of the wrong kind"),
    ],
)
def test_a_pyproject_of_the_wrong_shape_is_refused_and_still_names_the_projects_own_package(rest, message):
    tree = {"pyproject.toml": File(f'[project]\nname = "Own"\n{rest}'.encode())}
    with pytest.raises(Refused, match=message):
        packages_in(tree)
    assert own_names(tree) == ("own",)


def test_a_lock_with_a_version_that_is_none_is_refused():
    lock = 'package = [{name = "a", version = "1"}, {name = "a", version = "next"}]'
    with pytest.raises(Refused, match=r"uv.lock has .* 'next'"):
        locked_versions(lock, "uv.lock")
