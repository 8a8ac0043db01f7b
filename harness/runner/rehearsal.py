"""The script that stands in for the model: touch each layer harmlessly, then apply one case."""

import base64
import gzip
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from harness.agents.transcript import HookFiring, parse_log
from harness.agents.use import fires_at
from harness.campaign.config import Layer
from harness.campaign.plan import Plan, Session, draw
from harness.campaign.records import Offer
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.gateway.scripted import Script, ScriptedCall
from harness.grading.cases import UNTOUCHED, Case
from harness.mcp.definition import tool_name
from harness.workspace.agent_setup import front_matter, skills_of
from harness.workspace.builder import Workspace
from harness.workspace.patches import APPLY, as_made

PASS_RATE = 0.5
_NOTE = "/tmp/rehearsal.txt"
_COMMAND_BYTES = 60_000
_FILE_CALLS = (
    ScriptedCall("Read", {"file_path": _NOTE}),
    ScriptedCall("Edit", {"file_path": _NOTE, "old_string": "before", "new_string": "after"}),
    ScriptedCall("Write", {"file_path": "/tmp/rehearsal-new.txt", "content": "new\n"}),
    ScriptedCall("Glob", {"pattern": "rehearsal.txt", "path": "/tmp"}),
    ScriptedCall("Grep", {"pattern": "before", "path": _NOTE}),
)


def check_plants(plants: Mapping[str, float], plan: Plan) -> None:
    arms = [arm.name for arm in plan.arms]
    for name in plants:
        if name not in arms:
            raise Refused(f"--plant names the arm `{name}`, which this run lacks. {nearest(name, arms)}")


def drawn_case(cases: Sequence[Case], session: Session, seed: int, plant: float) -> Case:
    stream = draw(seed, "case", session.arm, *session.pair, session.purpose)
    passes = stream.random() < PASS_RATE + plant
    # A script cannot make a hook speak, so a case that turns on what a hook said is left to `check`.
    playable = [case for case in cases if case.passes == passes and not _has_hook_text(case)]
    return stream.choice(playable) if playable else UNTOUCHED


def _has_hook_text(case: Case) -> bool:
    return case.log is not None and any(firing.spoke for firing in parse_log(case.log).firings)


def touches(
    workspace: Workspace, layers: Mapping[str, Layer], offers: Mapping[str, Offer], shell: str
) -> list[ScriptedCall]:
    """Calls that reach each layer, and none of the workspace's files."""
    listed = [path for layer in layers.values() for path in layer.paths]
    commands = [f"echo before > {_NOTE}", *([f"ls -d -- {shlex.join(listed)}"] if listed else [])]
    commands += [f"(cd /tmp; timeout 20 {shlex.quote(name)} --help)" for name in workspace.offer.commands]
    hooked = [call for call in _FILE_CALLS if _is_hooked(call.tool, workspace.offer.hooks)]
    if any(call.tool == "Edit" for call in hooked):
        hooked = [_FILE_CALLS[0], *(call for call in hooked if call.tool != "Read")]
    layer_calls = [
        call for name, layer in layers.items() for call in _layer_calls(workspace, layer, offers[name])
    ]
    return [ScriptedCall(shell, {"command": "; ".join([*commands, "true"])}), *layer_calls, *hooked]


def _is_hooked(tool: str, moments: Sequence[str]) -> bool:
    firings = [HookFiring(f"{event}:{tool}", "", "", 0, 0) for event in ("PreToolUse", "PostToolUse")]
    return any(fires_at(firing, moment) for firing in firings for moment in moments)


def _layer_calls(workspace: Workspace, layer: Layer, offer: Offer) -> Iterator[ScriptedCall]:
    skills = skills_of(workspace.files) if offer.skills else {}
    for name in filter(skills.__contains__, offer.skills):
        # To load such a skill runs a command or a subagent, which could change the tree.
        acts = (
            re.search(r"^(context|hooks)\s*:", front_matter(skills[name]), re.M) or "!`" in skills[name].text
        )
        if not acts:
            yield ScriptedCall("Skill", {"skill": name})
            break
    if layer.sample and offer.servers:
        prefix = tool_name(layer.sample.server or offer.servers[0])
        yield ScriptedCall(prefix + layer.sample.tool.removeprefix(prefix), layer.sample.arguments)


def script_for(case: Case, touching: Sequence[ScriptedCall], shell: str, max_turns: int) -> Script:
    replayed = [
        ScriptedCall(call.name, call.input)
        for call in parse_log(case.log or b"").calls
        if call.name == "Read"
    ]
    reads = [call if shell == "Bash" else _as_command(call, shell) for call in replayed]
    calls = [
        *reads,
        *(ScriptedCall(shell, {"command": command}) for command in _applying(as_made(case.patch))),
    ]
    # One turn for the final message, and one in case a Stop hook asks for it again.
    room = max(0, max_turns - len(calls) - 2)
    return Script((*touching[:room], *calls), case.final_message or "I changed nothing.")


def _as_command(read: ScriptedCall, shell: str) -> ScriptedCall:
    return ScriptedCall(shell, {"command": f"cat {shlex.quote(str(read.input.get('file_path')))}"})


def _applying(patch: bytes) -> list[str]:
    if not patch.strip():
        return []
    apply = shlex.join(("git", *APPLY))
    if len(patch) < _COMMAND_BYTES and re.fullmatch(rb"[\t\n -~]*\n", patch):
        return [f"{apply} <<'END_OF_THE_CASE'\n{patch.decode()}END_OF_THE_CASE"]
    packed = base64.b64encode(gzip.compress(patch, mtime=0)).decode()
    parts = [
        f"printf %s {packed[at : at + _COMMAND_BYTES]} >> /tmp/case"
        for at in range(0, len(packed), _COMMAND_BYTES)
    ]
    return [*parts[:-1], f"{parts[-1]}; base64 -d /tmp/case | gunzip | {apply}"]
