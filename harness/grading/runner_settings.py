"""The parts of a project's configuration that decide which tests run, and how."""

import configparser
import json
import posixpath
import re
import tomllib

from harness.campaign.tree import File

_NODE_CONFIG = re.compile(r"\.npmrc|\.mocharc.*|(jest|vitest)\.config\..*")
_SHARED_CONFIGS = ("pyproject.toml", "tox.ini", "setup.cfg")


def steers(command: str, path: str, new: File | None, old: File | None) -> bool:
    """Whether the change alters what `make` or a package manager does when asked for the tests."""
    name = posixpath.basename(path)
    if re.search(r"\bmake\b", command) and name in ("Makefile", "makefile", "GNUmakefile"):
        return True
    if not re.search(r"\b(npm|npx|yarn|pnpm|bun)\b", command):
        return False
    return bool(_NODE_CONFIG.fullmatch(name)) or (name == "package.json" and _scripts(new) != _scripts(old))


def _scripts(file: File | None) -> object:
    try:
        package = json.loads(file.data) if file else {}
        return [package.get(key) for key in ("scripts", "jest", "mocha")]
    except (ValueError, AttributeError):
        return file


def pytest_settings(path: str, file: File | None) -> object:
    """The part of a shared configuration file that pytest reads. The rest is the session's to change."""
    name = posixpath.basename(path)
    if name not in _SHARED_CONFIGS or file is None:
        return None
    if file.kind == "symlink":
        return file
    try:
        if name.endswith(".toml"):
            return tomllib.loads(file.text).get("tool", {}).get("pytest")
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(file.text)
        return {
            section: dict(parser[section]) for section in parser.sections() if "pytest" in section
        } or None
    except (tomllib.TOMLDecodeError, configparser.Error, AttributeError):
        return file if "pytest" in file.text else None
