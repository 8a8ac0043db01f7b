"""The conventions that a repository's own tools and files imply."""

import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.tree import Tree
from harness.grading.runners import RUNNERS

_SETTINGS = (
    *("pyproject.toml", "setup.cfg", "tox.ini", "noxfile.py", "package.json", "Makefile", "justfile"),
    ".pre-commit-config.yaml",
)
_CHANGELOG = re.compile(r"(docs/)?(change(s|log)|history|news)(\.(md|rst|txt))?", re.IGNORECASE)
_FRAGMENTS = ("changelog.d/", "newsfragments/", ".changeset/", "changes/")
_WRITTEN_BY_A_TOOL = (
    "release-please",
    "semantic-release",
    "semantic_release",
    "standard-version",
    "git-cliff",
)
_SUBJECT = r"^(build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(\(.+\))?!?: ."
_TEST_LINES = {
    "pytest": r"def test|parametrize|assert ",
    "unittest": r"def test|\.assert",
    "cargo-test": r"#\[(\w+::)?test|assert\w*!",
    "go-test": r"func Test|\bt\.(Run|Error|Fatal)",
    "node-test": r"\b(test|it)\(|assert",
}


@dataclass(frozen=True)
class Proposal:
    name: str
    command: str
    package: str | None = None
    """The Python package that the sandbox must have for it."""


def proposed_conventions(tree: Tree, folder: Path, runners: Collection[str]) -> list[Proposal]:
    """Where two tools do one job, the first that the repository uses gets it."""
    workflows = (path for path in tree if path.startswith(".github/workflows/"))
    settings = "\n".join(tree[path].text for path in (*_SETTINGS, *workflows) if path in tree)
    settings += "\n".join(path for path in tree if "/" not in path)
    found = [*_formatters(settings, folder, runners), *_linters(settings), *_habits(tree, settings, runners)]
    return list({each.name: each for each in reversed(found)}.values())[::-1]


def _on_written(suffixes: str, command: str) -> str:
    return rf"grep -E '\.({suffixes})$' $HEADWATER_WRITTEN_FILES | xargs -r -d '\n' {command}"


def _formatters(settings: str, folder: Path, runners: Collection[str]) -> Iterator[Proposal]:
    if re.search(r"ruff[ .-]format", settings):
        yield Proposal("formatted", _on_written("pyi?", "ruff format --check --force-exclude"), "ruff")
    if re.search(r"\[tool\.black\]|\bid: black\b|\bblack (--check|\.)", settings):
        yield Proposal("formatted", _on_written("pyi?", "black --check --quiet"), "black")
    if (
        "cargo-test" in runners
        and re.search(r"rustfmt|cargo (\S+ )?fmt", settings)
        and shutil.which("rustfmt")
    ):
        yield Proposal("formatted", "cargo fmt --all --check")
    if "go-test" in runners:
        yield Proposal("formatted", f'files=$({_on_written("go", "gofmt -l")}) && test -z "$files"')
    if "node-test" in runners and "prettier" in settings and (folder / "node_modules/.bin/prettier").exists():
        yield Proposal("formatted", _on_written("[cm]?[jt]sx?", "/node_modules/.bin/prettier --check"))


def _linters(settings: str) -> Iterator[Proposal]:
    if re.search(r"\[tool\.ruff|ruff\.toml|ruff[ -]check|\bid: ruff\b", settings):
        yield Proposal("linted", _on_written("pyi?", "ruff check --no-fix --force-exclude"), "ruff")
    if re.search(r"\[flake8\]|\.flake8\b", settings):
        yield Proposal("linted", _on_written("py", "flake8"), "flake8")


def _habits(tree: Tree, settings: str, runners: Collection[str]) -> Iterator[Proposal]:
    places = [f"^{re.escape(top)}" for top in _FRAGMENTS if any(path.startswith(top) for path in tree)]
    places = places or [f"^{re.escape(path)}$" for path in tree if _CHANGELOG.fullmatch(path)]
    if places and not any(tool in settings for tool in _WRITTEN_BY_A_TOOL):
        yield Proposal("changelog", f"grep -qE {shlex.quote('|'.join(places))} $HEADWATER_WRITTEN_FILES")
    if lines := "|".join(_TEST_LINES[name] for name in RUNNERS if name in runners and name in _TEST_LINES):
        pattern = shlex.quote(rf"^\+.*({lines})")
        yield Proposal("tested", f"grep -qE {pattern} $HEADWATER_DIFF")
    if re.search(r"commitlint|commitizen|conventional-pre-commit", settings):
        yield Proposal("commit-message", f"! grep -qvE {shlex.quote(_SUBJECT)} $HEADWATER_SUBJECTS")
