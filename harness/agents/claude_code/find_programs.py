"""Finds hooks and MCP servers, each with its script."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from harness.agents.claude_code import layout
from harness.agents.claude_code.layout import SERVERS, hooks_of, servers_of
from harness.agents.claude_code.settings import json_file
from harness.campaign.tree import File, Tree, follow, is_under
from harness.common.text import once
from harness.common.value import Json
from harness.mcp.definition import ServerDefinition, read_definition, secrets_of
from harness.workspace.layout import FoundLayer, Hook, missing_script
from harness.workspace.programs import (
    Command,
    hook_command,
    in_tree,
    server_command,
    serves_the_project,
    shell_words,
)
from harness.workspace.secrets import SHORTEST

_CONTAINERS = ("docker", "podman")
_NO_CONTAINERS = "no sandbox can run {}. Give the server's URL or its own program, and remove this line."
_FETCHERS = ("npx", "uvx", "bunx", "pnpx", "pipx", *_CONTAINERS)
_OTHER_SET_UP = re.compile(r"\.claude/(skills/|commands/|agents/|rules/|CLAUDE\.md|settings)")
# These work on the folder that they start in, even when no argument says so.
_ON_THE_WORKSPACE = re.compile(r"mcp-server-git(?![\w-])|server-filesystem")


def hook_entries(hooks: Iterable[Hook]) -> Iterator[tuple[Hook, Json]]:
    """Yields each distinct hook, with the entry that picks it in probe.yml."""
    distinct = {(hook.event, hook.matcher, hook.text): hook for hook in hooks}
    for hook in distinct.values():
        entry = {"event": hook.event, "matcher": hook.matcher, "command": hook.text}
        if not hook.matcher and sum(key[::2] == (hook.event, hook.text) for key in distinct) == 1:
            del entry["matcher"]
        yield hook, entry


def own_files(tree: Tree, command: Command) -> list[str]:
    """Returns the scripts that are there for this command alone, and their helpers in a folder of hooks."""
    homes = [home for home in map(posixpath.dirname, command.scripts) if "hook" in home.lower()]
    files = once((*command.scripts, *(path for path in command.files if is_under(path, homes))))
    return [path for path in files if not serves_the_project(tree, layout, path)]


def find_hooks(tree: Tree) -> Iterator[FoundLayer]:
    for hook, entry in hook_entries(hooks_of(tree)):
        command = hook_command(tree, layout, hook)
        # A hook may read a skill or a memory file, which is a layer of its own.
        scripts = [path for path in command.scripts if not _OTHER_SET_UP.match(path)]
        own = own_files(tree, replace(command, scripts=tuple(scripts)))
        notes = [
            f"{script} stays in every arm: the project uses it." for script in scripts if script not in own
        ]
        if any(re.match(r"~/|\$\{?HOME|/home/|/Users/", word) for word in shell_words(hook.command)):
            notes.append("It names a path that the sandbox lacks. Use $CLAUDE_PROJECT_DIR and `files`.")
        name = PurePosixPath(scripts[0]).stem if scripts else hook.event
        piece = FoundLayer(name, "hook", {"hooks": [entry]}, tuple(notes)).adding("paths", own)
        yield piece.skipped(cause) if (cause := _why_unrunnable(tree, hook)) else piece


def _why_unrunnable(tree: Tree, hook: Hook) -> str | None:
    """Says why a hook is sure not to start, and so would stop the sessions of every other layer."""
    if script := missing_script(layout, hook, tree):
        return f"it runs {script}, which is missing. Add that, and remove this line."
    first = posixpath.normpath(next(iter(shell_words(in_tree(hook.command, layout.places(None)))), ""))
    if first == layout.hook_script(hook) and tree[follow(tree, first)].kind != "executable":
        return f"{first} is not executable. Run `chmod +x` on it, and remove this line."
    return None


def placed_servers(piece: FoundLayer, servers: Mapping[str, Json]) -> FoundLayer:
    """Decides where a plugin's servers run. One that cannot start yet must not hold up the other layers."""
    definitions = [read_definition(name, entry, layout) for name, entry in servers.items()]
    if unset := once(
        name for each in definitions for name in each.variables(required=True) if name not in os.environ
    ):
        skip = f"its server needs {', '.join(unset)}. Export that, and remove this line."
    else:
        skip = next(
            (_NO_CONTAINERS.format(each.command) for each in definitions if each.command in _CONTAINERS), ""
        )
    if any(_is_private(each) or each.command in _FETCHERS for each in definitions):
        piece = replace(piece, layer=piece.layer | {"outside": True})
        piece = piece.adding("variables", (name for each in definitions for name in each.variables()))
    return piece.skipped(skip) if skip else piece


def _is_private(definition: ServerDefinition) -> bool:
    secrets = secrets_of(definition.expanded({}), {})
    return bool(definition.url or secrets or definition.variables(required=True) or _tokens(definition))


def find_servers(tree: Tree, folder: Path) -> Iterator[FoundLayer]:
    for name, entry in servers_of(tree).items():
        definition = read_definition(name, entry, layout)
        secrets = secrets_of(definition.expanded({}), {})
        words = [in_tree(word, layout.places(None)) for word in (definition.command, *definition.args)]
        program = posixpath.basename(definition.command)
        on_workspace = any(
            word in (".", "./", str(folder)) or _ON_THE_WORKSPACE.search(word) for word in words
        )
        private = _is_private(definition)
        # An outside server sees only its layer's files, so it needs its script whoever else does.
        scripts = [
            script
            for script in server_command(tree, layout, entry).scripts
            if private or not serves_the_project(tree, layout, script)
        ]
        paths = once(map(_with_its_folder, scripts))
        found = FoundLayer(name, "MCP server", {"servers": [name]} | ({"paths": paths} if paths else {}))
        if private or (program in _FETCHERS and not on_workspace):
            copies = (path for path, file in tree.items() if path != SERVERS and _holds_any(file, secrets))
            found = _outside(replace(found, sealed=tuple(copies)), definition, on_workspace)
        else:
            found = _inside(found, entry, definition)
        yield found.skipped(_NO_CONTAINERS.format(program)) if program in _CONTAINERS else found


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
    if program in ("npx", "bunx"):
        return found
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
