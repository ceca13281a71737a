"""The reference filesystem server, from npm."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from foreplan import Agent
from foreplan.tools import McpServers

pytestmark = [pytest.mark.live, pytest.mark.skipif(not shutil.which("npm"), reason="it needs npm")]

PACKAGE = "@modelcontextprotocol/server-filesystem"


@pytest.fixture
def servers():
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", ".", f"{PACKAGE}@2026.8.31"], check=True
    )
    Path("files").mkdir()
    entry = {"command": "node", "args": [f"node_modules/{PACKAGE}/dist/index.js", "files"]}
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"fs": entry}}))
    with McpServers(".mcp.json") as started:
        yield started


async def test_a_read_follows_the_write_before_it_and_an_error_fails_its_step(servers):
    script = """
        mcp__fs__write_file(path=f"{folder}/a.txt", content="Grüße")
        text = mcp__fs__read_text_file(path=f"{folder}/a.txt").content
        mcp__fs__read_text_file(path=f"{folder}/b.txt")
    """
    run = await Agent(servers.tools).execute(
        script, inputs={"folder": str(Path("files").resolve())}
    )
    assert (run.steps["text"].result, "ENOENT" in run.reason) == ("Grüße", True)
