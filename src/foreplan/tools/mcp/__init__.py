"""Tools from MCP servers, through the official SDK, which is imported only when it is used."""

from foreplan.tools.mcp.servers import McpServers

__all__ = ["McpServers"]
