"""MCP servers that run apart from the agent."""

from harness.runner.outside.bridge import Bridge, open_bridge

__all__ = ["Bridge", "open_bridge"]
