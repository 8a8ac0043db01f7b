"""Tells a session's changes to Python tests and their set-up from its changes to the code under test."""

import ast
import configparser
import posixpath
import re
import tomllib
from functools import cached_property
from typing import Any

from harness.campaign.tree import Change, File, Tree, is_under, overlay, parents
from harness.grading.parsers import is_python_test
from harness.grading.python_source import (
    all_imported,
    imported_names,
    is_inert,
    is_pure_addition,
    module_name,
    parsed,
)
from harness.grading.rubric import Rubric

_TEST_FOLDER = re.compile(r"(^|/)(test(s|ing)?|\w+_tests)$")
_OWN_CONFIGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED_CONFIGS = ("pyproject.toml", "tox.ini", "setup.cfg")
# These can neither choose the tests that run nor load code.
_HARMLESS_SETTING = re.compile(r"markers|filterwarnings|minversion|testpaths|(asyncio|log|junit|console)_\w+")


class PythonTests:
    def __init__(self, rubric: Rubric, oracle: str, change: Change) -> None:
        self._base, self._held, self._change = rubric.base.tree, rubric.held[oracle], change
        self._oracle, self._asked_for = rubric.oracles[oracle], rubric.asked_for
        self.are_held = any(is_python_test(path) and "test" in file.text for path, file in self._held.items())
        """Whether the oracle holds Python tests. If it does not, the session's own tests are its to edit."""

    @cached_property
    def touched(self) -> set[str]:
        """The changed paths that bear on how tests run, and are no part of the code under test."""
        return {path for path in self._change if self._is_set_up(path) or self._is_guarded(path)}

    def _is_set_up(self, path: str) -> bool:
        if posixpath.basename(path) == "conftest.py":
            return True
        return pytest_settings(path, self._change[path]) != pytest_settings(path, self._base.get(path))

    def _is_guarded(self, path: str) -> bool:
        if not (self.are_held and self.belongs_to_tests(path)):
            return False
        is_module, is_new = is_python_test(path), path not in self._base
        if path in self._asked_for and not (is_module and self._oracle.parser == "pytest"):
            return False
        if is_new and is_module:
            return path not in self._oracle.command
        # A new helper or data file does nothing until something that is guarded uses it.
        return not is_new or path.endswith("/__init__.py")

    def belongs_to_tests(self, path: str) -> bool:
        """Says whether a file is a test or lies among tests, and no other code imports it."""
        if posixpath.basename(path) == "conftest.py":
            return True
        return self._looks_like_test(path) and (
            not path.endswith(".py") or module_name(path) not in self._used_by_code
        )

    def _looks_like_test(self, path: str) -> bool:
        return is_python_test(path) or is_under(path, self._homes)

    @cached_property
    def _homes(self) -> set[str]:
        tests = (path for path in (*self._base, *self._held) if path.endswith(".py") and is_python_test(path))
        return {folder for test in tests for folder in parents(test) if _TEST_FOLDER.search(folder)}

    @cached_property
    def _used_by_code(self) -> set[str]:
        """The test-like modules that other code imports, and those that a held test imports from outside."""
        names: set[str] = set()
        for path, file in overlay(self._base, self._change).items():
            is_code = (
                path.endswith(".py") and not self._looks_like_test(path) and not path.endswith("conftest.py")
            )
            if is_code and b"test" in file.data:
                names |= imported_names(file, containing="test")
        outside = {module_name(p) for p in self._change if is_python_test(p) and not is_under(p, self._homes)}
        return names | (outside & all_imported(self._held.values()))

    def harmless(self) -> set[str]:
        """Returns the touched paths that cannot make a held test pass, and that held tests may need."""
        return set(filter(self._is_harmless, self.touched))

    def _is_harmless(self, path: str) -> bool:
        old, new = self._base.get(path), self._change[path]
        if posixpath.basename(path) in (*_OWN_CONFIGS, *_SHARED_CONFIGS):
            return _steering(pytest_settings(path, old)) == _steering(pytest_settings(path, new))
        if new is None or new.kind == "symlink" or not path.endswith(".py") or is_python_test(path):
            return False
        if old and imported_names(old) & self._moved and is_inert(old, new):
            return True
        added = {
            module_name(path) for path in self._change if path not in self._base and path.endswith(".py")
        }
        return is_pure_addition(old, new, taken=self._fixtures, unknown_modules=added)

    @cached_property
    def _moved(self) -> set[str]:
        """The modules that the session moved away. A file that imported one cannot stay as it was."""
        gone = (path for path, file in self._change.items() if file is None and path.endswith(".py"))
        return {module_name(path) for path in gone if not self._looks_like_test(path)}

    @cached_property
    def _fixtures(self) -> set[str]:
        set_up = (file for path, file in {**self._base, **self._held}.items() if path.endswith("conftest.py"))
        trees = filter(None, map(parsed, set_up))
        return {node.name for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)}

    def others(self, tree: Tree) -> list[str]:
        """Returns the test modules that are not held, and that neither held files nor set-up import."""
        if not self.are_held:
            return []
        modules = [p for p in tree if is_python_test(p) and p not in self._held and self.belongs_to_tests(p)]
        set_up = (file for path, file in tree.items() if path.endswith("conftest.py"))
        needed = all_imported([*self._held.values(), *set_up])
        return [
            path
            for path in modules
            if module_name(path) not in needed and f"{path}::" not in self._oracle.command
        ]


def _steering(settings: Any) -> object:
    """Returns pytest's settings without the harmless ones."""
    if not isinstance(settings, dict):
        return settings or {}
    kept = {
        name: _steering(value) for name, value in settings.items() if not _HARMLESS_SETTING.fullmatch(name)
    }
    return {name: value for name, value in kept.items() if value != {}}


def pytest_settings(path: str, file: File | None) -> object:
    """Returns the part of a configuration file that pytest reads. The rest is the session's to change."""
    name = posixpath.basename(path)
    if name not in (*_OWN_CONFIGS, *_SHARED_CONFIGS) or file is None:
        return None
    if file.kind == "symlink":
        return file
    try:
        if name.endswith(".toml"):
            document = tomllib.loads(file.text)
            return document if name in _OWN_CONFIGS else document.get("tool", {}).get("pytest")
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(file.text)
        sections = {section: dict(parser[section]) for section in parser.sections() if "pytest" in section}
        # pytest's own file overrides the others even when it is empty.
        return sections if name in _OWN_CONFIGS else sections or None
    except (tomllib.TOMLDecodeError, configparser.Error, AttributeError, RecursionError):
        return file if "pytest" in file.text or name in _OWN_CONFIGS else None
