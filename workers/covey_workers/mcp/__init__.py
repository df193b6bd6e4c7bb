"""The worker that speaks MCP to one server of one session."""
