"""Refuses declarations that would, in silence, measure something other than what they say."""

import re
from collections.abc import Mapping

from harness.campaign.campaign import Campaign, require_known
from harness.campaign.tree import Tree, expand, split
from harness.common.errors import Refused
from harness.workspace.agent_setup import (
    MCP,
    SETTINGS,
    hooks_of,
    read_json,
    servers_of,
)


def check_overlap(layers: Mapping[str, Tree]) -> None:
    """For the layers of one arm. Two that bring the same file can be alternatives, but not be on together."""
    owners: dict[str, str] = {}
    for name, files in layers.items():
        for path in files.keys() - {SETTINGS, MCP}:
            if layers[owners.setdefault(path, name)][path] != files[path]:
                raise Refused(
                    f"The layers {owners[path]} and {name} both bring {path}, so no arm can have both."
                )


def check_sealing(campaign: Campaign, tree: Tree) -> None:
    """A misspelt path would leave in the workspace what it was meant to take out."""
    config = campaign.config
    required = [(["instrument"], path) for path in config.instrument if not (campaign.root / path).exists()]
    for id, paths in config.answer_keys.items():
        required += [(["answer_keys", id], path) for path in paths if not campaign.probes[id].start]
    for where, path in required:
        if not split(tree, expand(tree, [path]))[0] and not (campaign.root / config.tree / path).exists():
            raise campaign.source.error(where, f"`{path}` matches nothing in the tree.")
    for path in config.tooling:
        if near := [known for known in tree if known.lower() == path.lower() and path not in tree]:
            raise campaign.source.error(["tooling"], f"`{path}` is spelt `{near[0]}` in the tree.")


def check_loadable(campaign: Campaign, name: str, own: Tree, *, has_skills: bool) -> None:
    """Claude Code passes over these in silence, and the layer would seem to have no effect."""
    skill_files = [path for path in own if re.fullmatch(r"\.claude/skills/([^/]+/)*skill\.md", path, re.I)]
    subagents = any(path.startswith(".claude/agents/") for path in own)
    if skill_files and not has_skills:
        cause = f"{skill_files[0]} would not load. A skill is .claude/skills/NAME/SKILL.md."
    elif ".claude/settings.local.json" in own:
        cause = f".claude/settings.local.json would not load. Bring it as {SETTINGS}, under `files`."
    elif "CLAUDE.local.md" in own:
        cause = "CLAUDE.local.md would not load. Bring it as .claude/rules/local.md, under `files`."
    elif read_json(own, SETTINGS).get("enabledPlugins"):
        cause = "its plugins cannot be installed in the sandbox. Bring their skills and hooks under `files`."
    elif subagents and not {"Agent", "Task"} & set(campaign.config.agent.tools):
        cause = "its subagents could not be called. List `Agent` with the other tools under `agent.tools`."
    else:
        return
    raise campaign.source.error(["layers", name], f"layer {name}: {cause}")


def check_entries(campaign: Campaign, tree: Tree) -> None:
    """An entry that picks nothing would leave its hook or server on in both arms."""
    for name, layer in campaign.config.layers.items():
        for index, entry in enumerate(layer.hooks):
            if not any(hook.is_picked_by(entry) for hook in hooks_of(tree)):
                raise campaign.source.error(["layers", name, "hooks", index], f"{SETTINGS} has no such hook.")
        for server in layer.servers:
            require_known(
                campaign.source, ["layers", name, "servers"], "MCP server", server, servers_of(tree)
            )
