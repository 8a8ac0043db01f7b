"""Proves from the requests that the model read each skill, subagent, import and server, or says why not."""

import re
from collections.abc import Iterator

from harness.agents.claude_code.layout import IMPORT_STEPS, imports_of
from harness.agents.claude_code.parts import memory_text
from harness.agents.claude_code.touching import file_for
from harness.agents.delivery import fault_of, letters, lost_line
from harness.agents.protocol import Task
from harness.agents.transcript import Fault, Start, ToolCall, Transcript
from harness.campaign.tree import follow
from harness.common.text import some
from harness.common.value import Json, parse_object
from harness.mcp.definition import LIST_RESOURCES, READ_RESOURCE, tool_name
from harness.mcp.messages import object_at
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Sandbox
from harness.workspace.layers import server_id
from harness.workspace.layout import Part

_SKILLS = "skills are available for use with the Skill tool:\n"
_SUBAGENTS = "Available agent types for the Agent tool:\n"
_OVER_BUDGET = (
    "the list of skills is over Claude Code's budget. Shorten the descriptions, `skip` other layers, "
    "or raise `skillListingBudgetFraction` in the project's settings"
)
_NOT_THE_SKILLS_FAULT = re.compile(
    r"hook error: |InputValidationError|Unknown skill|disable-model-invocation"
)
_TAKES_ARGUMENTS = re.compile(r"(!`|```!)[^`]*\$(ARGUMENTS|\d)")
_MEANT_AS_A_FILE = re.compile(r".*\.(md|mdc|txt|json|ya?ml|toml)")


def _entry(part: Part, given: str) -> str | None:
    """Returns what follows a part's name in the list that offers it, or None if no list does."""
    heading = _SKILLS if part.is_called else _SUBAGENTS
    # A subagent's description keeps its line breaks.
    rest = r"[^\n]*" if part.is_called else r".*?(?= \(Tools: )"
    pattern = rf"^- {re.escape(part.name)}(?: \([^\n)]*\))?(?:: ({rest})|$)"
    found = re.search(pattern, given.partition(heading)[2], re.MULTILINE | re.DOTALL)
    return found[1] or "" if found else None


def _offered(task: Task) -> list[Part]:
    """Returns the parts of the arm's layers that the model should be offered. Other set-up is not judged."""
    workspace = task.workspace
    return [part for part in workspace.set_up.parts if part.id in workspace.owners and not part.withheld]


def undelivered(task: Task, start: Start, given: str) -> Iterator[Fault]:
    """Yields what the first request lacks of the arm's plugins, skills and subagents, or has of another's."""
    for plugin in task.workspace.set_up.plugins:
        if (error := start.plugins.get(plugin.name, "Claude Code does not list it")) != "":
            yield fault_of(
                task, f"plugin {plugin.name}", f"the plugin {plugin.name} did not load", error, "fatal"
            )
    for part in task.workspace.absent:
        if part.kind != "memory file" and _entry(part, given) is not None:
            yield Fault(f"the {part.id} is not the arm's", level="fatal")
    for part in _offered(task):
        if part.kind != "memory file" and not (part.waits_for or part.flaw) and _entry(part, given) is None:
            why = "`agent.tools` lacks Skill" if part.is_called and "Skill" not in start.tools else ""
            yield fault_of(task, part.id, f"the {part.id} was not offered to the model", why, "fatal")


def faults_at_the_start(task: Task, given: str) -> Iterator[Fault]:
    """Yields what Claude Code dropped or cut of the layers' descriptions and imports."""
    for part in (part for part in _offered(task) if not part.waits_for):
        if part.kind == "memory file":
            yield from _import_faults(task, part, given)
        elif (entry := _entry(part, given)) is not None:
            yield from _description_faults(task, part, entry)
        elif part.flaw:
            yield fault_of(task, part.id, f"the {part.id} was not offered to the model", part.flaw)


def _description_faults(task: Task, part: Part, entry: str) -> Iterator[Fault]:
    meant, shown = letters(part.description), letters(entry)
    subject = f"the description of the {part.id}"
    if not entry and meant:
        yield fault_of(task, part.id, f"{subject} was dropped", _OVER_BUDGET)
    elif entry.endswith("…") and meant[: len(shown)] == shown[: len(meant)] and part.description[-1:] != "…":
        why = f"Claude Code shows only the first {len(entry):,} characters"
        yield fault_of(task, part.id, f"{subject} was cut", why, "note")
    elif meant not in shown and shown == letters(part.description.partition(" #")[0]):
        yield fault_of(task, part.id, f"{subject} was cut", f"{part.flaw}; it ends `{entry[-40:]}`", "note")
    elif meant not in shown:
        why = f"{part.flaw or 'something else has the same name'}, so the model is shown `{entry[:80]}`"
        yield fault_of(task, part.id, f"{subject} was lost", why)


def _import_faults(task: Task, part: Part, given: str) -> Iterator[Fault]:
    files = task.workspace.files
    for path, steps in imports_of(files, part.path).items():
        subject = f"{part.name} imports {path}, which the model was not given"
        if (file := files.get(follow(files, path))) is None:
            if _MEANT_AS_A_FILE.fullmatch(path):
                yield fault_of(task, part.id, subject, "the workspace has no such file", "warning")
        elif b"\0" in file.data or _lacks(path, follow(files, path), memory_text(file), given):
            deep = f"Claude Code follows imports for {IMPORT_STEPS} steps"
            why = (
                deep
                if steps > IMPORT_STEPS
                else "Claude Code imports only the kinds of text file that it knows"
            )
            yield fault_of(task, part.id, subject, why, "warning")


def _lacks(name: str, path: str, text: str, given: str) -> bool:
    headed = any(f"Contents of {WORKSPACE}/{each}" in given for each in (name, path))
    return bool(text.strip()) and not (headed and lost_line(text, given) is None)


def failed_loads(task: Task, transcript: Transcript) -> Iterator[Fault]:
    """Yields a fault for each of the layers' skills that was called and did not load."""
    for part in _offered(task):
        errors = (call.result or "" for call in _calls_of(part, transcript) if call.failed and part.is_called)
        if error := next((error for error in errors if not _NOT_THE_SKILLS_FAULT.search(error)), None):
            if task.thorough and _TAKES_ARGUMENTS.search(part.body):
                subject = f"the {part.id} is unproved, since it does not load without arguments"
                yield fault_of(task, part.id, subject, error, "warning")
            else:
                yield fault_of(task, part.id, f"the {part.id} failed to load", error)


def _calls_of(part: Part, transcript: Transcript) -> list[ToolCall]:
    key = "skill" if part.is_called else "subagent_type"
    return [call for call in transcript.calls if str(call.input.get(key)).removeprefix("/") == part.name]


def unread_parts(task: Task, transcript: Transcript, text: str) -> Iterator[Fault]:
    """Yields each part whose text is in no request, after a session that reached for them all."""
    for part in _offered(task):
        calls = _calls_of(part, transcript)
        if part.waits_for and not file_for(task.workspace.files, part):
            why = f"it loads once a file that matches {some(part.waits_for)} is read, and there is none"
            yield fault_of(task, part.id, f"the {part.id} is unproved", why, "warning")
        elif part.kind == "memory file" and part.waits_for:
            if _lacks(part.name, part.path, part.body, text):
                yield fault_of(
                    task, part.id, f"{part.name} was not given to the model", "a file beside it was read"
                )
            yield from _import_faults(task, part, text)
        elif part.kind == "memory file":
            continue
        elif not calls:
            yield fault_of(
                task, part.id, f"the {part.id} is unproved", "the session did not get to call it", "warning"
            )
        elif calls[0].failed:
            if not part.is_called or _NOT_THE_SKILLS_FAULT.search(calls[0].result or ""):
                yield fault_of(task, part.id, f"the {part.id} could not be called", calls[0].result or "")
        elif line := lost_line(part.body, text):
            yield fault_of(
                task, part.id, f"the text of the {part.id} did not reach the model", f"it lacks `{line}`"
            )


def _record(number: int) -> str:
    return f"/tmp/.server-{number}"


def recorded_servers(task: Task) -> Json:
    """Returns the servers, each started so that what it says is also written to a file."""
    return {
        name: entry
        | {
            "command": "sh",
            "args": ["-c", f'"$@" | tee {_record(at)}', "sh", entry["command"], *entry.get("args", ())],
        }
        if "command" in entry
        else entry
        for at, (name, entry) in enumerate(task.servers.items())
    }


async def unread_servers(task: Task, sandbox: Sandbox, text: str) -> list[Fault]:
    """Compares what each recorded server offered with what the requests held."""
    faults: list[Fault] = []
    for at, name in enumerate(task.servers):
        said = await run(sandbox, ["cat", _record(at)], timeout=60, limit=32 << 20)
        messages = filter(None, map(parse_object, said.stdout.split(b"\n")))
        results = [m["result"] for m in messages if isinstance(m.get("result"), dict)]
        for result in results:
            faults += _server_faults(task, name, result, text)
        if results and not any(line.startswith(tool_name(name)) for line in text.split("\n")):
            faults += _toolless_faults(task, name, results, text)
    return faults


def _toolless_faults(task: Task, name: str, results: list[Json], text: str) -> Iterator[Fault]:
    """Judges a server of which the model was given no tool. One with only resources or prompts is valid."""
    subject = f"the model was given no tool of the MCP server {name}"
    kinds = {kind for result in results for kind in object_at(result, "capabilities")}
    if any(result.get("tools") for result in results) or not kinds & {"resources", "prompts"}:
        yield fault_of(task, server_id(name), subject, level="fatal")
    elif "tools" in kinds and not any("tools" in result for result in results):
        yield fault_of(task, server_id(name), subject, "it says that it has some, and listed none", "warning")
    elif "resources" not in kinds:
        yield fault_of(task, server_id(name), subject, "it has prompts, which only a person can call", "note")
    elif READ_RESOURCE not in text:
        advice = f"to reach its resources, add {LIST_RESOURCES} and {READ_RESOURCE} to `agent.tools`"
        yield fault_of(task, server_id(name), subject, advice, "warning")


def _server_faults(task: Task, name: str, result: Json, text: str) -> Iterator[Fault]:
    def fault(subject: str, detail: str) -> Fault:
        return fault_of(task, server_id(name), subject.format(f"the MCP server {name}"), detail, "warning")

    if line := lost_line(str(result.get("instructions") or ""), text):
        yield fault(
            "the instructions of {} were cut",
            f"Claude Code limits their length, and left out `…{line[-60:]}`",
        )
    tools = {tool_name(name, str(t.get("name"))): t for t in result.get("tools") or () if isinstance(t, dict)}
    if dropped := [tool for tool in tools if tool not in text]:
        yield fault(
            "some tools of {} were dropped",
            f"{some(dropped)}. A rule denies them, or their schemas are invalid",
        )
    described = {
        tool: str(entry.get("description") or "") for tool, entry in tools.items() if tool not in dropped
    }
    if cut := [tool for tool, description in described.items() if lost_line(description, text)]:
        yield fault("some descriptions of {} were cut", f"Claude Code limits their length: {some(cut)}")
