"""Finds hooks and MCP servers, each with its script."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from harness.agents.claude_code import layout
from harness.agents.claude_code.layout import SERVERS, hooks_of, json_file, servers_of
from harness.campaign.tree import File, Tree, follow
from harness.common.text import once
from harness.common.value import Json
from harness.mcp.definition import ServerDefinition, read_definition, secrets_of
from harness.workspace.layout import FoundLayer
from harness.workspace.secrets import SHORTEST

_PROJECT = re.compile(r"\$\{?(CLAUDE_PROJECT_DIR|PWD)(:-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)")
_RUNNER = re.compile(
    r"(.*/)?(python[\d.]*|(ba|z)?sh|node|ruby|perl|deno|bun|tsx|uv|env|exec|npx|run)|-.*|\w+=.*"
)
_FETCHERS = ("npx", "uvx", "bunx", "pnpx", "pipx", "docker", "podman")
_BUILD_FILE = re.compile(
    r"Makefile|justfile|package\.json|pyproject\.toml|tox\.ini|\.github/.*|\.pre-commit.*"
)
# These work on the folder that they start in, even when no argument says so.
_ON_THE_WORKSPACE = re.compile(r"mcp-server-git(?![\w-])|server-filesystem")


def find_hooks(tree: Tree) -> Iterator[FoundLayer]:
    hooks = {(hook.event, hook.matcher, hook.command): hook for hook in hooks_of(tree)}
    for hook in hooks.values():
        words = _words(_PROJECT.sub(".", hook.command))
        scripts = _scripts(tree, words)
        entry = {"event": hook.event, "matcher": hook.matcher, "command": hook.command}
        if not hook.matcher and sum(key[::2] == (hook.event, hook.command) for key in hooks) == 1:
            del entry["matcher"]
        name = PurePosixPath(scripts[0]).stem if scripts else hook.event
        own = [script for script in scripts if not _serves_the_project(tree, script)]
        notes = [
            f"{script} stays in every arm: the project uses it." for script in scripts if script not in own
        ]
        if any(re.match(r"~/|\$\{?HOME|/home/|/Users/", word) for word in words):
            notes.append("It names a path that the sandbox lacks. Use $CLAUDE_PROJECT_DIR and `files`.")
        yield FoundLayer(name, "hook", {"hooks": [entry]} | ({"paths": own} if own else {}), tuple(notes))


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def _scripts(tree: Tree, words: Sequence[str]) -> list[str]:
    """Returns the files that a command runs, and any under .claude that it names, but not its inputs."""
    found, runs = [], True
    for word in words:
        path = posixpath.normpath(word)
        if follow(tree, path) in tree and (runs or path.startswith(".claude/")):
            found += [path, follow(tree, path)] if path in tree else [follow(tree, path)]
        runs = word in (";", "&&", "||", "|", "(", "then") or (runs and bool(_RUNNER.fullmatch(word)))
    return once(found)


def _serves_the_project(tree: Tree, script: str) -> bool:
    if script.startswith(".claude/"):
        return False
    if script.startswith("src/") or posixpath.join(posixpath.dirname(script), "__init__.py") in tree:
        return True
    builds = (file for path, file in tree.items() if _BUILD_FILE.fullmatch(path))
    return script in ("gradlew", "mvnw", "manage.py") or any(script in file.text for file in builds)


def find_servers(tree: Tree, folder: Path) -> Iterator[FoundLayer]:
    for name, entry in servers_of(tree).items():
        definition = read_definition(name, entry, layout)
        secrets = secrets_of(definition.expanded({}), {})
        words = [_PROJECT.sub(".", word) for word in (definition.command, *definition.args)]
        program = posixpath.basename(definition.command)
        on_workspace = any(
            word in (".", "./", str(folder)) or _ON_THE_WORKSPACE.search(word) for word in words
        )
        private = bool(
            definition.url or secrets or definition.variables(required=True) or _tokens(definition)
        )
        # An outside server sees only its layer's files, so it needs its script whoever else does.
        scripts = [
            script for script in _scripts(tree, words) if private or not _serves_the_project(tree, script)
        ]
        paths = once(map(_with_its_folder, scripts))
        found = FoundLayer(name, "MCP server", {"servers": [name]} | ({"paths": paths} if paths else {}))
        if private or (program in _FETCHERS and not on_workspace):
            copies = (path for path, file in tree.items() if path != SERVERS and _holds_any(file, secrets))
            found = _outside(replace(found, sealed=tuple(copies)), definition, on_workspace)
        else:
            found = _inside(found, entry, definition)
        if program in ("docker", "podman"):
            note = f"No sandbox can run {program}. Give {SERVERS} the server's URL or its own program."
            found = replace(found, notes=(*found.notes, note), requires=())
        yield found


def _tokens(definition: ServerDefinition) -> set[str]:
    """Returns the variables that stand where a token would, even those that have a default."""
    return secrets_of(definition.expanded(dict.fromkeys(definition.variables(), "a-value")), {})


def _holds_any(file: File, secrets: set[str]) -> bool:
    return any(len(secret) >= SHORTEST and secret.encode() in file.data for secret in secrets)


def _with_its_folder(script: str) -> str:
    folder = re.match(r"(.*/)?[^/]*mcp[^/]*(?=/)", script, re.IGNORECASE)
    return folder[0] if folder and not script.startswith("src/") else script


def _outside(found: FoundLayer, definition: ServerDefinition, on_workspace: bool) -> FoundLayer:
    variables, program = definition.variables(), definition.command
    notes = (
        [f"Export {', '.join(needed)} before a run."]
        if (needed := definition.variables(required=True))
        else []
    )
    if on_workspace:
        notes.append("An outside server does not see the agent's workspace.")
    return replace(
        found,
        kind="outside MCP server",
        layer=found.layer | {"outside": True} | ({"variables": variables} if variables else {}),
        notes=(*notes, *(f"{path} holds its token too, so no session sees it." for path in found.sealed)),
        packages={"uv": ("uv",), "uvx": ("uv",), "pipx": ("pipx",)}.get(program, ()),
        requires=(program,) if program in _FETCHERS else (),
    )


def _inside(found: FoundLayer, entry: Json, definition: ServerDefinition) -> FoundLayer:
    """Sets a server up to run in the agent's sandbox. That has no network, so it is installed beforehand."""
    program, (first, *rest) = definition.command, definition.args or ("-",)
    if program == "uvx" and not first.startswith("-"):
        package = first.removesuffix("@latest").replace("@", "==")
        direct = json_file({"mcpServers": {found.name: entry | {"command": _project(package), "args": rest}}})
        source = f".headwater/servers/{_project(package)}-{re.sub(r'[^A-Za-z0-9]', '_', found.name)}.json"
        assert direct is not None
        return replace(
            found,
            layer=found.layer | {"files": {SERVERS: source}},
            notes=(f"uvx needs a network, so {source} starts the installed program.",),
            packages=(package,),
            written={source: direct},
        )
    if program in _FETCHERS:
        note = f"It needs the workspace, where {program} has no network. Install it with `sandbox.setup`."
        return replace(found, notes=(note,))
    if re.fullmatch(
        r"mcp[-_]server[-_](git|time|fetch)", module := rest[0] if first == "-m" and rest else program
    ):
        return replace(found, packages=(module.replace("_", "-"),))
    return replace(found, requires=(program,) if re.fullmatch(r"[\w.-]+", program) else ())


def _project(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]
