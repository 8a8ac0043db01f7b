"""MCP servers: their definitions, a client, and the bridge to those that run outside the sandbox."""
