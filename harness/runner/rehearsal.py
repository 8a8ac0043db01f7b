"""The script that stands in for the model: touch each layer harmlessly, then apply one case."""

import base64
import gzip
import re
import shlex
from collections.abc import Mapping, Sequence

from harness.agents.log import parse_log
from harness.agents.protocol import SCRATCH_FILE, Agent
from harness.campaign.config import Layer
from harness.campaign.plan import Arm, Plan, Session, draw
from harness.campaign.records import Offer
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.gateway.scripted import Script, ScriptedCall
from harness.grading.cases import UNTOUCHED, Case
from harness.mcp.definition import tool_name
from harness.workspace.patches import APPLY, as_made
from harness.workspace.workspace import Workspace

PASS_RATE = 0.5
_COMMAND_BYTES = 60_000


def check_plants(plants: Mapping[str, float], plan: Plan) -> None:
    kind, known = ("layer", list(plan.factors)) if plan.factors else ("arm", [arm.name for arm in plan.arms])
    for name in plants:
        if name not in known:
            raise Refused(f"--plant names the {kind} `{name}`, which this run lacks. {nearest(name, known)}")


def plant_in(plants: Mapping[str, float], plan: Plan, arm: Arm) -> float:
    return sum((plants.get(side, 0.0) for side in plan.sides_of(arm)), 0.0)


def drawn_case(cases: Sequence[Case], session: Session, seed: int, plant: float) -> Case:
    stream = draw(seed, "case", session.arm, *session.pair, session.purpose)
    passes = stream.random() < PASS_RATE + plant
    # A script cannot make a hook speak, so a case that turns on what a hook said is left to `check`.
    playable = [case for case in cases if case.passes == passes and not _has_hook_text(case)]
    return stream.choice(playable) if playable else UNTOUCHED


def _has_hook_text(case: Case) -> bool:
    return case.log is not None and any(firing.spoke for firing in parse_log(case.log).firings)


def touches(
    agent: Agent,
    workspace: Workspace,
    layers: Mapping[str, Layer],
    offers: Mapping[str, Offer],
    *,
    thorough: bool = False,
) -> list[ScriptedCall]:
    """Returns calls that reach each layer. They change no file, unless they are to be `thorough`."""
    listed = [path for layer in layers.values() for path in layer.paths]
    commands = [f"echo before > {SCRATCH_FILE}", *([f"ls -d -- {shlex.join(listed)}"] if listed else [])]
    commands += [f"(cd /tmp; timeout 20 {shlex.quote(name)} --help)" for name in workspace.offer.commands]
    calls = [ScriptedCall(agent.shell, {"command": "; ".join([*commands, "true"])})]
    for name, layer in layers.items():
        if layer.sample and offers[name].servers:
            servers, wanted = offers[name].servers, layer.sample.server
            # A plugin's server may be given by its own name.
            full = next((server for server in servers if server.endswith(f":{wanted}")), wanted)
            prefix = tool_name(full or servers[0])
            tool = prefix + layer.sample.tool.removeprefix(prefix)
            calls += [*agent.loading_calls(tool), ScriptedCall(tool, layer.sample.arguments)]
    if thorough:
        return calls + agent.proving_calls(workspace)
    return calls + agent.touching_calls(workspace, (offers[name] for name in layers))


def script_for(agent: Agent, case: Case, touching: Sequence[ScriptedCall], max_turns: int) -> Script:
    reads = [agent.reading_call(call) for call in parse_log(case.log or b"").calls if call.kind == "read"]
    calls = [
        *reads,
        *(ScriptedCall(agent.shell, {"command": command}) for command in applying(as_made(case.patch))),
    ]
    # One turn for the final message, and one in case a Stop hook asks for it again.
    room = max(0, max_turns - len(calls) - 2)
    return Script((*touching[:room], *calls), case.final_message or "I changed nothing.")


def watched_script(agent: Agent, skill: str, *, fires: bool) -> Script:
    look = ScriptedCall(agent.shell, {"command": "true"})
    return Script((look, *(agent.skill_calls(skill) if fires else ())), "I changed nothing.")


def applying(patch: bytes) -> list[str]:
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
