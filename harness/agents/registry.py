"""Agents by name."""

from harness.agents.claude_code import ClaudeCode
from harness.agents.protocol import Agent
from harness.campaign.config import AgentName
from harness.campaign.errors import Refused


def agent_named(name: AgentName) -> Agent:
    if name == "claude-code":
        return ClaudeCode()
    raise Refused(f"There is no agent `{name}`.")
