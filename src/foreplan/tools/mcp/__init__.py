"""Tools from MCP servers, through the official SDK, which is imported only when it is used.

`config` reads a host's file, with `entries` for each server and `variables` for its placeholders.
`servers` offers the tools of each `connection`, which runs over one of the `transports`.
"""

from foreplan.tools.mcp.servers import McpServers

__all__ = ["McpServers"]
