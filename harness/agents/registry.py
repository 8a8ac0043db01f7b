"""Agents by name."""

from harness.agents.api.agent import ApiAgent
from harness.agents.claude_code import ClaudeCode
from harness.agents.protocol import Agent
from harness.campaign.config import AgentName


def agent_named(name: AgentName) -> Agent:
    return ApiAgent() if name == "api" else ClaudeCode()
