"""The agents, by the name that probe.yml and `--agent` give them."""

from harness.agents.api import ApiAgent
from harness.agents.claude_code import ClaudeCode
from harness.agents.protocol import Agent
from harness.common.errors import Refused
from harness.common.text import nearest

AGENTS: dict[str, Agent] = {
    "claude-code": ClaudeCode(),
    "api": ApiAgent(ClaudeCode.layout),
}


def agent_named(name: str) -> Agent:
    if name not in AGENTS:
        raise Refused(f"There is no agent `{name}`. {nearest(name, AGENTS)}")
    return AGENTS[name]


def agent_commands() -> list[str]:
    """Returns the commands under which the host may have an agent installed. No sandbox sees those."""
    return [program.command for agent in AGENTS.values() for program in agent.programs]
