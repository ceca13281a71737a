"""An MCP server made with the SDK. With a port and a transport as arguments, it serves HTTP."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

READ = ToolAnnotations(read_only_hint=True)


class Paged(MCPServer):
    async def _handle_list_tools(self, context, params):
        page = await super()._handle_list_tools(context, params)
        start = int((params and params.cursor) or 0)
        following = str(start + 2) if page.tools[start + 2 :] else None
        return page.model_copy(
            update={"tools": page.tools[start : start + 2], "next_cursor": following}
        )


server = Paged("test")


class Point(BaseModel):
    x: int
    y: int


@server.tool(annotations=READ)
def pid() -> int:
    return os.getpid()


@server.tool(annotations=READ)
def points(label: str) -> list[Point]:
    return [Point(x=len(label), y=2)]


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def refuse() -> str:
    raise ToolError(f"the key {os.environ.get('API_KEY')} is wrong")


@server.tool()
def pay_and_exit() -> str:
    os._exit(1)


@server.tool(annotations=READ)
def exit_once() -> str:
    if not Path("exited").exists():
        Path("exited").touch()
        os._exit(1)
    return "back"


@server.tool(annotations=READ)
def header(name: str, context: Context) -> str:
    return context.headers[name]


@server.tool(annotations=READ)
async def wait_for_cancellation() -> str:
    Path("began").touch()
    try:
        return await anyio.sleep_forever()
    finally:
        Path("cancelled").touch()


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run(sys.argv[2], host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
