"""Claude Code's files in a repository: skills, hooks, MCP servers and memory. This module is a `Layout`."""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from harness.campaign.records import Offer
from harness.campaign.tree import File, Tree, follow, paths_under
from harness.common.errors import Refused
from harness.common.value import Json
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layout import Hook

FOLDER = ".claude"
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
SETTINGS = ".claude/settings.json"
SERVERS = ".mcp.json"
ROOTS: tuple[str, ...] = (FOLDER, "CLAUDE.md", "AGENTS.md", SERVERS)
MEMORY = ("CLAUDE.md", ".claude/CLAUDE.md")
FALLBACK_MEMORY = ("AGENTS.md",)
"""The memory files that Claude Code loads where there is no CLAUDE.md."""

# These reach the agent later, once it touches a file that they cover, or are listed among the skills.
_LATE = re.compile(r"(.*/)?(CLAUDE\.md|\.claude/((rules|commands|agents)/.*|skills/[^/]+/SKILL)\.md)")
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT_DEPTH = 5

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


def read_json(tree: Tree, path: str) -> Json:
    file = tree.get(follow(tree, path))
    try:
        value = json.loads(file.data) if file and file.data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path} is not valid JSON, so Claude Code would ignore it: {error}.") from None
    if not isinstance(value, dict):
        raise Refused(f"{path} must hold a JSON object.")
    return value


def json_file(value: Json) -> File | None:
    """Returns the settings as a file, or None if they are empty, so that no arm has an empty file."""
    value = {key: item for key, item in value.items() if item != {}}
    return File(f"{json.dumps(value, indent=2, ensure_ascii=False)}\n".encode()) if value else None


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list):
        return first + [item for item in second if item not in first]
    return second


def hooks_of(tree: Tree) -> list[Hook]:
    try:
        return [
            Hook(event, group.get("matcher") or "", dict(action))
            for event, groups in read_json(tree, SETTINGS).get("hooks", {}).items()
            for group in groups
            for action in group["hooks"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refused(
            f'In {SETTINGS}, each event under "hooks" must be a list of {{"matcher": ..., "hooks": [...]}}.'
        ) from None


def hook_settings(hooks: Sequence[Hook]) -> Json:
    events: Json = {}
    for hook in hooks:
        group = {"matcher": hook.matcher} if hook.matcher else {}
        events.setdefault(hook.event, []).append(group | {"hooks": [hook.action]})
    return events


def servers_of(tree: Tree) -> dict[str, Json]:
    servers = read_json(tree, SERVERS).get("mcpServers", {})
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise Refused(f'In {SERVERS}, "mcpServers" must map each name to an object.')
    return servers


def skills_of(tree: Tree) -> dict[str, File]:
    """Returns each skill's SKILL.md, by the name of its folder."""
    folders = sorted({path.partition("/")[0] for path in paths_under(tree, ".claude/skills")})
    found = {name: tree.get(follow(tree, skill_path(name))) for name in folders}
    return {name: file for name, file in found.items() if file}


def memory_of(tree: Tree) -> dict[str, File]:
    """Returns the files that Claude Code loads at the start. A rule with `paths` waits for a matching
    file."""
    rules = [
        f".claude/rules/{path}" for path in sorted(paths_under(tree, ".claude/rules")) if path.endswith(".md")
    ]
    own = [path for path in MEMORY if follow(tree, path) in tree] or FALLBACK_MEMORY
    found = {path: tree.get(follow(tree, path)) for path in (*own, *rules)}
    return {
        path: file
        for path, file in found.items()
        if file and not (path in rules and re.search(r"^paths\s*:", front_matter(file), re.MULTILINE))
    }


def front_matter(file: File) -> str:
    match = re.match(r"---\s*\n(.*?)^---", file.text, re.DOTALL | re.MULTILINE)
    return match[1] if match else ""


def slash_commands_of(tree: Tree) -> list[str]:
    """Returns the names of the slash commands, which Claude Code lists among the skills."""
    paths = (path for path in paths_under(tree, ".claude/commands") if path.endswith(".md"))
    return sorted(path.removesuffix(".md").replace("/", ":") for path in paths)


def memory_texts(tree: Tree) -> dict[str, str]:
    paths = list(memory_of(tree))
    texts: dict[str, str] = {}
    for _ in range(_IMPORT_DEPTH):
        real = dict.fromkeys(follow(tree, path) for path in paths)
        new = {path: tree[path].text for path in real if path in tree and path not in texts}
        texts |= new
        paths = [p for path, text in new.items() for p in imports_in(text, {posixpath.dirname(path)})]
    return texts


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
    command = re.sub(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?", WORKSPACE, hook.command)
    try:
        words = [*shlex.split(command), "", ""]
    except ValueError:
        return None
    interpreted = _INTERPRETER.fullmatch(words[0])
    script = next(word for word in words[1:] if not _FLAG.fullmatch(word)) if interpreted else words[0]
    script = script.removeprefix(f"{WORKSPACE}/").removeprefix("./")
    plain = re.fullmatch(r"[\w.][\w. -]*(/[\w. -]+)+", script)
    return script if plain else None


def unasked_files(tree: Tree) -> dict[str, File]:
    """Returns memory files with all that they import, rules, skills and commands."""
    late = (path for path in tree if path.endswith(".md") and _LATE.fullmatch(path))
    waiting = [*memory_of(tree), *late]
    found: dict[str, File] = {}
    while waiting:
        path = waiting.pop(0)
        real = follow(tree, path)
        if real in found or real not in tree:
            continue
        found[real] = tree[real]
        if not path.endswith("/SKILL.md"):
            waiting += imports_in(tree[real].text, {posixpath.dirname(path), posixpath.dirname(real)})
    return found | {skill_path(name): file for name, file in skills_of(tree).items()}


def skill_path(name: str) -> str:
    return f".claude/skills/{name}/SKILL.md"


def is_personal(path: str) -> bool:
    return path.endswith(".claude/settings.local.json")


def variables_of(tree: Tree) -> Json:
    variables = read_json(tree, SETTINGS).get("env")
    return variables if isinstance(variables, dict) else {}


def offer_of(tree: Tree) -> Offer:
    return Offer(
        skills=(*skills_of(tree), *slash_commands_of(tree)),
        hooks=tuple(hook.moment for hook in hooks_of(tree)),
        servers=tuple(servers_of(tree)),
        memory=tuple(memory_of(tree)),
    )


def why_unloadable(own: Tree, tools: Sequence[str], *, has_skills: bool) -> str | None:
    skill_files = [path for path in own if re.fullmatch(r"\.claude/skills/([^/]+/)*skill\.md", path, re.I)]
    if skill_files and not has_skills:
        return f"{skill_files[0]} would not load. A skill is .claude/skills/NAME/SKILL.md."
    if ".claude/settings.local.json" in own:
        return f".claude/settings.local.json would not load. Bring it as {SETTINGS}, under `files`."
    if "CLAUDE.local.md" in own:
        return "CLAUDE.local.md would not load. Bring it as .claude/rules/local.md, under `files`."
    if read_json(own, SETTINGS).get("enabledPlugins"):
        return "its plugins cannot be installed in the sandbox. Bring their skills and hooks under `files`."
    if any(path.startswith(".claude/agents/") for path in own) and not {"Agent", "Task"} & set(tools):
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
