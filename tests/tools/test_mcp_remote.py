"""Server-sent events, time-outs, OAuth and older schemas, against a loopback server."""

import asyncio
import base64
import json
import os
import socket
import sys
from pathlib import Path

import httpx2
import pytest
from support.mcp_site import READ, Site

from foreplan import Agent, Recovery
from foreplan.errors import ToolError
from foreplan.tools import ArgumentError, McpServers

both_transports = pytest.mark.parametrize("kind", ["http", "sse"])


@pytest.fixture
def site():
    yield (site := Site())
    site.close()


def servers_of(site, kind="http", open_url=None, **entry):
    entry = {"type": kind, "url": site.url + ("/sse" if kind == "sse" else "/mcp")} | entry
    Path(".mcp.json").write_text(json.dumps({"shop": entry}))
    return McpServers(".mcp.json", open_url=open_url)


def execute(servers, script):
    return Agent(servers.tools, recovery=Recovery(first_delay=0)).execute(script)


def browser(url):
    httpx2.get(url, follow_redirects=True, trust_env=False)


@pytest.mark.parametrize(("kind", "path"), [(None, "/sse"), ("http", "/sse"), ("sse", "/mcp")])
async def test_the_other_http_transport_is_tried(site, kind, path):
    async with servers_of(site, kind, url=site.url + path) as servers:
        assert (await execute(servers, "return mcp__shop__look()")).output == "done"


def test_an_address_that_speaks_neither_transport_is_reported(site):
    with pytest.raises(ToolError, match=r"`shop`.*HTTP 405"), servers_of(site, url=site.url):
        pass


@pytest.mark.parametrize(
    ("reply", "status", "calls"),
    [
        (429, "completed", 2),
        (404, "completed", 2),
        (413, "failed", 1),
        (502, "unknown", 1),
        ("drop", "unknown", 1),
    ],
)
async def test_over_sse_a_write_is_unknown_only_if_it_may_have_acted(site, reply, status, calls):
    site.replies = [reply]
    async with servers_of(site, "sse") as servers:
        run = await execute(servers, "paid = mcp__shop__pay()")
        assert (run.steps["paid"].status, len(site.calls)) == (status, calls)
        assert (await execute(servers, "return mcp__shop__look()")).output == "done"


async def test_an_event_stream_that_has_ended_is_opened_again_before_a_write(site):
    async with servers_of(site, "sse") as servers:
        site.end_streams()
        assert (await execute(servers, "return mcp__shop__pay()")).output == "done"
    assert (len(site.streams), len(site.calls)) == (2, 1)


@both_transports
async def test_a_call_that_hangs_times_out_and_names_its_server(site, kind, monkeypatch):
    class ConnectionLoop(asyncio.SelectorEventLoop):
        def time(self):
            """Move only when the first call arrives, so that no other request can time out."""
            return 0.25 if site.calls else 0

    monkeypatch.setattr(asyncio, "new_event_loop", ConnectionLoop)
    site.replies = ["hang"]
    async with servers_of(site, kind, timeout=0.25) as servers:
        run = await execute(servers, "paid = mcp__shop__pay()")
        assert (await execute(servers, "return mcp__shop__look()")).output == "done"
    assert run.steps["paid"].status == "unknown"
    assert "`shop` gave no result: timed out after 0.25 seconds" in run.steps["paid"].error


async def test_without_a_timeout_a_silent_call_still_ends(site, monkeypatch):
    monkeypatch.setattr("foreplan.tools.mcp.connection.SILENT_SECONDS", 2)
    site.replies = ["hang"]
    async with servers_of(site) as servers:
        with pytest.raises(ToolError, match="`shop` gave no result: timed out"):
            await servers.tools[1].invoke({})


async def test_a_write_is_not_sent_to_a_server_that_already_hangs(site):
    async with servers_of(site, timeout=0.1) as servers:
        site.ignored = ["tools/list"]
        run = await execute(servers, "paid = mcp__shop__pay()")
    assert (run.steps["paid"].status, site.calls) == ("failed", [])
    assert "`shop` is not ready: timed out" in run.reason


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
@both_transports
def test_a_server_that_hangs_as_it_starts_is_named(site, kind, method):
    site.ignored = [method]
    servers = servers_of(site, kind, startup_timeout_sec=0.3)
    with pytest.raises(ToolError, match=r"`shop`.*timed out after 0.3 seconds"), servers:
        pass


def test_a_program_that_never_answers_is_named():
    entry = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    Path("a.json").write_text(json.dumps({"mute": entry | {"startup_timeout_sec": 0.2}}))
    with pytest.raises(ToolError, match="`mute`: timed out after"), McpServers("a.json"):
        pass


@both_transports
async def test_one_sign_in_lasts_and_its_tokens_stay_private(site, kind):
    site.tokens, site.replies = set(), ["you are access-x7q1", "again"]
    async with servers_of(site, kind, browser) as servers:
        assert (await execute(servers, "return mcp__shop__look()")).output == "you are ***"
        site.tokens.clear()
        assert (await execute(servers, "return mcp__shop__pay()")).output == "again"
    site.tokens.clear()
    async with servers_of(site, kind) as servers:  # as a worker would, with no browser
        assert (await execute(servers, "return mcp__shop__look()")).output == "done"
    assert (len(site.sign_ins), len(site.grants), len(site.calls)) == (1, 3, 3)
    [holder] = [f for f in Path().rglob("*") if f.is_file() and b"-x7q" in f.read_bytes()]
    assert holder.parent == Path("oauth")
    if os.name == "posix":
        assert [each.stat().st_mode & 0o077 for each in (holder, holder.parent)] == [0, 0]


async def test_a_server_without_a_login_creates_no_token_file(site):
    async with servers_of(site):
        assert not Path("oauth").exists()


@both_transports
def test_with_no_person_present_a_login_fails_at_once_and_says_how(site, kind):
    site.tokens = set()
    with pytest.raises(ToolError, match=r"`shop`.*from a terminal"), servers_of(site, kind):
        pass


@both_transports
async def test_a_write_that_needs_a_login_fails_and_is_not_unknown(site, kind):
    async with servers_of(site, kind) as servers:
        site.tokens = set()
        run = await execute(servers, "paid = mcp__shop__pay()")
    assert (run.steps["paid"].status, site.calls) == ("failed", [])
    assert "cannot sign in to the MCP server `shop`" in run.reason


@pytest.mark.parametrize("entry", [{"oauth": False}, {"headers": {"authorization": "Bearer no"}}])
def test_a_server_with_its_own_login_opens_no_browser(site, entry):
    site.tokens = set()
    with pytest.raises(ToolError, match="HTTP 401"), servers_of(site, open_url=browser, **entry):
        pass
    assert not site.sign_ins


def test_a_registered_client_keeps_its_id_port_and_scopes(site):
    site.tokens, site.registers = set(), False
    with pytest.raises(ToolError, match='"clientId"'), servers_of(site, open_url=browser):
        pass
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = {"clientId": "mine", "clientSecret": "hunter22", "callbackPort": port}
    with servers_of(site, open_url=browser, oauth=client | {"scopes": "orders:read"}):
        [asked], [granted] = site.sign_ins, site.grants
    assert (asked["client_id"], asked["scope"]) == ("mine", "orders:read")
    assert asked["redirect_uri"] == f"http://localhost:{port}/callback"
    assert granted["login"] == f"Basic {base64.b64encode(b'mine:hunter22').decode()}"


async def test_the_file_decides_which_tools_are_offered_and_which_wait(site, caplog):
    async with servers_of(site, includeTools=["look", "pey"]) as servers:
        assert [tool.spec.name for tool in servers.tools] == ["mcp__shop__look"]
    assert "no tool `pey` to allow. Did you mean `pay`?" in caplog.text
    document = {"mcp": {"shop": {"url": f"{site.url}/mcp"}}, "permission": {"shop_p*": "ask"}}
    Path("opencode.json").write_text(json.dumps(document))
    async with McpServers("opencode.json") as servers:
        run = await execute(servers, "mcp__shop__look()\nmcp__shop__pay()")
    assert (run.status, [call["name"] for call in site.calls]) == ("waiting", ["look"])


def test_draft_07_schemas_are_checked_and_typed(site):
    number = {"type": "number", "minimum": 0, "exclusiveMinimum": True}
    properties = {
        "at": {"type": "array", "items": [number, {"type": "string"}], "additionalItems": False},
        "radius": {"anyOf": [{"not": {}}, {"$ref": "#/properties/at/items/0"}]},
        "unit": {"allOf": [{"$ref": "#/definitions/a~1b"}], "description": "The unit"},
        "items": {"type": "string", "nullable": True},
    }
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": properties,
        "dependencies": {"radius": ["unit"]},
        "definitions": {"a/b": {"enum": ["km", "mi"]}},
    }
    site.tools = [
        {"name": "near", "inputSchema": schema, "outputSchema": schema, "annotations": READ}
    ]
    with servers_of(site) as servers:
        [near], check = servers.tools, Agent(servers.tools).check
    near.validate({"at": (1, "N"), "radius": 2, "unit": "km", "items": None})
    for wrong in (
        *({"at": at} for at in (["N", 1], [0, "N"], [1, "N", 3])),
        {"radius": 2},
        {"radius": "far", "unit": "km"},
        {"unit": "m"},
    ):
        with pytest.raises(ArgumentError):
            near.validate(wrong)
    assert not check("mcp__shop__near(unit=mcp__shop__near().at[1])").faults
    assert check("mcp__shop__near(at=mcp__shop__near().at[0])").faults
    assert check("mcp__shop__near(radius=[1], unit='km')").faults
