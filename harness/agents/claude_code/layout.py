"""Claude Code's files in a repository: skills, hooks, MCP servers and memory. This module is a `Layout`."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from harness.agents.claude_code import parts, plugins
from harness.agents.claude_code import settings as files
from harness.agents.claude_code.settings import hook_settings, hooks_in, json_file, read_json, servers_in
from harness.agents.transcript import TOOL_EVENTS, fires_at
from harness.campaign.config import DEFAULT_TOOLS
from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree, follow
from harness.common.value import Json
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layout import Hook, Part
from harness.workspace.programs import in_tree

FOLDER = ".claude"
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
SETTINGS = files.SETTINGS
SERVERS = ".mcp.json"
ROOTS: tuple[str, ...] = (FOLDER, "CLAUDE.md", "AGENTS.md", SERVERS)
MEMORY = ("CLAUDE.md", ".claude/CLAUDE.md")
FALLBACK_MEMORY = ("AGENTS.md",)
"""The memory files that Claude Code loads where there is no CLAUDE.md."""

IMPORT_STEPS = 4
"""How many imports in a row Claude Code follows."""
_DEFAULT_TOOL_NAMES = """
    Agent Bash CronCreate CronDelete CronList Edit EnterWorktree ExitWorktree ListAgents Monitor
    NotebookEdit Read ReportFindings ScheduleWakeup SendMessage Skill Task TaskStop ToolSearch WebFetch
    WebSearch Workflow Write
"""
OWN_TOOLS = tuple(_DEFAULT_TOOL_NAMES.split())
"""The tools that the pinned Claude Code has by default. Task is another name of Agent."""
KNOWN_TOOLS = (*OWN_TOOLS, "Glob", "Grep", "MultiEdit", "TodoWrite", "NotebookRead")
_FOR_A_PERSON = ("Notification", "PermissionRequest", "Setup", "TeammateIdle", "Interrupt")

parts_of = parts.parts_of
plugins_among = plugins.plugins_among
plugin_at = plugins.plugin_at
plugin_with = plugins.plugin_with

_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_CODE = re.compile(r"```.*?```|<!--.*?-->|`[^`\n]*`", re.DOTALL)

_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|z)?sh|node|ruby|perl)")
_FLAG = re.compile(r"-[BEISsuOx]+")

# These choose the provider, the credential or the model, or change how the API is called. The campaign and
# the gateway decide all that, and no repository may overrule them.
_API_SETTINGS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper"),
    *("forceLoginMethod", "forceLoginOrgUUID", "forceLoginGatewayUrl", "fastMode", "advisorModel"),
    *("model", "fallbackModel", "availableModels", "enforceAvailableModels", "modelOverrides"),
)
_API_VARIABLE = re.compile(
    r"ANTHROPIC_\w+|(HTTPS?|ALL|NO)_PROXY|NODE_EXTRA_CA_CERTS|API_(FORCE_IDLE_)?TIMEOUT(_MS)?|CLAUDE_CONFIG_DIR"
    r"|\w*FALLBACK_FOR\w+|CLAUDE_CODE_(USE_(BEDROCK|MANTLE|VERTEX|FOUNDRY|GATEWAY|ANTHROPIC_\w+)|SKIP_\w+_AUTH"
    r"|(OAUTH|API_KEY|CLIENT|HOST|PROVIDER|GZIP|RETRY)_\w+|HTTPS?_PROXY|EXTRA_BODY|MAX_RETRIES"
    r"|\w*(REFUSAL|MODEL)_(FALLBACK|REMAP)\w*)",
    re.IGNORECASE,
)


def with_sources(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Returns a layer's paths, and what would still give the agent its content if they alone were removed.

    That is the folder that a link leads to, and an AGENTS.md that a CLAUDE.md only points at.
    """
    found = list(paths)
    for path in paths:
        target = follow(tree, path)
        if target not in tree and target != ".":
            found.append(target)
        elif path in MEMORY and re.search(r"(^|\s)@(\.\.?/)?AGENTS\.md", tree[target].text):
            found += FALLBACK_MEMORY
        elif target in FALLBACK_MEMORY:
            found.append(target)
    return found


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list):
        return first + [item for item in second if item not in first]
    return second


def hooks_of(tree: Tree) -> list[Hook]:
    return hooks_in(read_json(tree, SETTINGS).get("hooks", {}), SETTINGS)


def why_idle(hook: Hook, tools: Sequence[str]) -> str | None:
    if hook.event in _FOR_A_PERSON:
        return "waits for an event that comes only when a person is there"
    if hook.event == "SessionStart" and not any(
        fires_at(f"SessionStart:{why}", hook.moment) for why in ("startup", "compact")
    ):
        return "waits for a session that is resumed or cleared"
    own = {*(OWN_TOOLS if tuple(tools) == DEFAULT_TOOLS else tools)}
    own |= {"Agent", "Task"} if own & {"Agent", "Task"} else set()
    is_a_list = (
        hook.event in TOOL_EVENTS and re.fullmatch(r"[\w|, ]+", hook.matcher) and "mcp_" not in hook.matcher
    )
    if is_a_list and not any(fires_at(f"{hook.event}:{tool}", hook.moment) for tool in own):
        return "watches only tools that sessions lack. See `agent.tools`"
    return None


def places(root: str | None) -> dict[str, str]:
    return {PROJECT_VARIABLE: "."} | ({plugins.ROOT_VARIABLE: root} if root else {})


def servers_of(tree: Tree) -> dict[str, Json]:
    return servers_in(read_json(tree, SERVERS).get("mcpServers", {}), SERVERS)


def memory_texts(tree: Tree) -> dict[str, str]:
    loaded = (p for p in parts_of(tree) if p.kind == "memory file" and not (p.waits_for or p.withheld))
    steps = {part.path: 0 for part in loaded}
    for path in list(steps):
        steps = steps | {
            follow(tree, name): n
            for name, n in imports_of(tree, path).items()
            if n <= IMPORT_STEPS and follow(tree, name) not in steps
        }
    return {path: tree[path].text for path in sorted(steps, key=steps.__getitem__) if path in tree}


def imports_of(tree: Tree, path: str) -> dict[str, int]:
    steps, waiting = {path: 0}, [path]
    for at in waiting:
        if file := tree.get(real := follow(tree, at)):
            new = [name for name in imports_in(file.text, {posixpath.dirname(real)}) if name not in steps]
            steps |= dict.fromkeys(new, steps[at] + 1)
            waiting += new
    return {name: count for name, count in steps.items() if count}


def imports_in(text: str, folders: set[str]) -> list[str]:
    """Returns the paths that `@path` outside code brings in, as in Claude Code, read from each of
    `folders`."""
    prose = _CODE.sub(" ", text)
    words = (word.replace("\\ ", " ") for word in _IMPORT.findall(prose))
    names = dict.fromkeys(name for word in words for name in (word, word.rstrip(".,;:!?)")))
    return [
        posixpath.normpath(posixpath.join(folder, name)).removeprefix(f"{WORKSPACE}/")
        for name in names
        for folder in sorted(folders)
    ]


def hook_script(hook: Hook) -> str | None:
    """Returns the workspace file that a hook's command plainly runs, if there is one."""
    command = in_tree(hook.command, places(hook.root))
    try:
        words = [*shlex.split(command), "", ""]
    except ValueError:
        return None
    interpreted = _INTERPRETER.fullmatch(words[0])
    script = next(word for word in words[1:] if not _FLAG.fullmatch(word)) if interpreted else words[0]
    script = script.removeprefix("./")
    plain = re.fullmatch(r"[\w.][\w. -]*(/[\w. -]+)+", script)
    return script if plain else None


def unasked_files(tree: Tree, offered: Iterable[Part]) -> dict[str, File]:
    """Returns the files of these parts, with all that they import."""
    own = [part for part in offered if not (part.withheld and part.kind == "memory file")]
    imported = (
        follow(tree, path) for part in own if part.kind != "skill" for path in imports_of(tree, part.path)
    )
    return {path: tree[path] for path in (*(part.path for part in own), *imported) if path in tree}


def skill_path(name: str) -> str:
    return f".claude/skills/{name}/SKILL.md"


def is_personal(path: str) -> bool:
    return path.endswith(".claude/settings.local.json")


def variables_of(tree: Tree) -> Json:
    variables = read_json(tree, SETTINGS).get("env")
    return variables if isinstance(variables, dict) else {}


def why_unloadable(own: Tree, offer: Offer, tools: Sequence[str]) -> str | None:
    skill_files = [path for path in own if re.fullmatch(r"\.claude/skills/([^/]+/)*skill\.md", path, re.I)]
    if skill_files and not (offer.skills or offer.plugins):
        return f"{skill_files[0]} would not load. A skill is .claude/skills/NAME/SKILL.md."
    if ".claude/settings.local.json" in own:
        return f".claude/settings.local.json would not load. Bring it as {SETTINGS}, under `files`."
    if "CLAUDE.local.md" in own:
        return "CLAUDE.local.md would not load. Bring it as .claude/rules/local.md, under `files`."
    if read_json(own, SETTINGS).get("enabledPlugins"):
        return "`enabledPlugins` installs nothing in the sandbox. Give each plugin a layer with `plugin`."
    if not offer.plugins and (stray := [path for path in own if path.startswith(f"{plugins.INSTALLED}/")]):
        return f"{stray[0]} would not load. Name its plugin's folder under `plugin`."
    if offer.agents and not {"Agent", "Task", *DEFAULT_TOOLS} & set(tools):
        return "its subagents could not be called. List `Agent` with the other tools under `agent.tools`."
    return None


def with_hooks(tree: Tree, hooks: Sequence[Hook]) -> File | None:
    return json_file(read_json(tree, SETTINGS) | {"hooks": hook_settings(hooks)})


def with_variables(tree: Tree, variables: Json) -> File | None:
    return json_file(read_json(tree, SETTINGS) | {"env": variables})


def with_servers(tree: Tree, servers: Mapping[str, Json]) -> File | None:
    return json_file(read_json(tree, SERVERS) | {"mcpServers": servers})


def merged_settings(first: Tree, second: Tree) -> File | None:
    return json_file(_merged(read_json(first, SETTINGS), read_json(second, SETTINGS)))


def unattended_settings(tree: Tree) -> File | None:
    settings = {key: value for key, value in read_json(tree, SETTINGS).items() if key not in _API_SETTINGS}
    if variables := variables_of(tree):
        settings["env"] = {
            name: value for name, value in variables.items() if not _API_VARIABLE.fullmatch(name)
        }
    rules = settings.get("permissions")
    denied = {"deny": rules["deny"]} if isinstance(rules, dict) and "deny" in rules else {}
    return json_file(settings | {"hooks": {}, "sandbox": {}, "permissions": denied})
