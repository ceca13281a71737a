import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from pydantic import SecretStr
from typer.testing import CliRunner

from foreplan import Agent, PlanError, Recovery
from foreplan.cli.app import app
from foreplan.errors import InputError, ToolError
from foreplan.tools import McpServers

SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
LOCAL_SERVER = {"command": sys.executable, "args": [SERVER]}


def config(**servers):
    Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    return ".mcp.json"


def agent(servers):
    return Agent(servers.tools, recovery=Recovery(first_delay=0))


async def test_paged_tools_have_their_types_effects_and_errors(monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter22")
    async with McpServers(config(own=LOCAL_SERVER | {"env": {"API_KEY": "${MY_KEY}"}})) as servers:
        effects = [tool.spec.effect for tool in servers.tools]
        assert effects == ["read", "read", "idempotent", "write", "read", "read", "read"]
        with pytest.raises(PlanError, match="`z`"):
            await agent(servers).execute("return mcp__own__points('a')[0].z")
        script = "p = mcp__own__points(label=n)\nmcp__own__refuse()"
        run = await agent(servers).execute(script, inputs={"n": 123})
    assert run.steps["p"].result == [{"x": 3, "y": 2}]
    assert (run.status, "the key *** is wrong" in run.reason) == ("failed", True)
    assert "has been closed" in (await agent(servers).execute("mcp__own__pid()")).reason


def test_all_or_some_of_a_servers_tools_can_be_marked_untrusted():
    file = config(a=LOCAL_SERVER | {"untrusted": ["po*"]}, b=LOCAL_SERVER | {"untrusted": True})
    with McpServers(file) as servers:
        marked = [tool.spec.name for tool in servers.tools if tool.spec.untrusted]
        assert marked == ["mcp__a__points", *(t.spec.name for t in servers.tools[7:])]
    misspelled = McpServers(config(a=LOCAL_SERVER | {"untrusted": ["point"]}))
    with pytest.raises(ToolError, match=r"no tool `point` to mark.*`points`"), misspelled:
        pass


async def test_a_secret_input_reaches_a_server_as_a_string():
    async with McpServers(config(own=LOCAL_SERVER)) as servers:
        script = "return [mcp__own__points(t)[0].x for t in (pw, f'{pw}!')]"
        run = await agent(servers).execute(script, inputs={"pw": SecretStr("zebra7-quartz")})
    assert run.output == [13, 14]


async def test_servers_can_be_closed_out_of_order_from_another_task_and_leave_no_child():
    file = config(a=LOCAL_SERVER, b=LOCAL_SERVER)
    first, second = await asyncio.gather(*(McpServers(file, name).__aenter__() for name in "ab"))
    both = Agent([*first.tools, *second.tools])
    pids = (await both.execute("return [mcp__a__pid(), mcp__b__pid()]")).output
    await asyncio.create_task(first.__aexit__())
    assert (await both.execute("return mcp__b__pid()")).output == pids[1]
    await asyncio.create_task(second.__aexit__())
    assert not any(map(psutil.pid_exists, pids))


async def test_a_server_that_exits_mid_call_leaves_a_write_unknown_and_a_read_is_retried():
    async with McpServers(config(own=LOCAL_SERVER)) as servers:
        assert (await agent(servers).execute("return mcp__own__exit_once()")).output == "back"
        run = await agent(servers).execute("paid = mcp__own__pay_and_exit()")
    assert (run.status, run.steps["paid"].status) == ("waiting", "unknown")


async def test_a_write_goes_to_a_new_server_if_the_old_one_died_while_idle():
    async with McpServers(config(own=LOCAL_SERVER)) as servers:
        pid = (await agent(servers).execute("return mcp__own__pid()")).output
        psutil.Process(pid).kill()
        run = await Agent(servers.tools, recovery=Recovery.off()).execute("mcp__own__refuse()")
    assert (run.status, "is wrong" in run.reason) == ("failed", True)


async def test_a_cancellation_reaches_the_server_which_keeps_running():
    async def until(name):
        while not Path(name).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async with McpServers(config(own=LOCAL_SERVER)) as servers:
        pid, *_, waiting = servers.tools
        before, call = await pid.invoke({}), asyncio.create_task(waiting.invoke({}))
        await until("began")
        call.cancel()
        await until("cancelled")
        assert await pid.invoke({}) == before


def test_a_refused_login_is_named_and_its_key_is_not(serve, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter22")
    server = serve(lambda received: (401, {"error": "hunter22 is wrong"}))
    with pytest.raises(ToolError, match="HTTP 401") as refusal:
        McpServers(config(web={"url": server.url + "/${MY_TOKEN}"})).__enter__()
    assert "hunter22" not in str(refusal.value)


@pytest.fixture(params=["streamable-http", "sse"])
def http_server(request):
    """The server picks its port, since another test could take a free one while it starts."""
    with subprocess.Popen([sys.executable, SERVER, "0", request.param]) as process:
        try:
            connections = psutil.Process(process.pid).net_connections
            while not (ports := [c.laddr.port for c in connections() if c.status == "LISTEN"]):
                assert process.poll() is None
                time.sleep(0.05)
            path = "sse" if request.param == "sse" else "mcp"
            yield {"type": request.param, "url": f"http://127.0.0.1:{ports[0]}/{path}"}
        finally:
            process.kill()


async def test_each_http_transport_sends_headers_and_notices_a_server_that_dies(http_server):
    entry = http_server | {"headers": {"X-Team": "${TEAM:-blue}"}}
    async with McpServers(config(web=entry)) as servers:
        run = await agent(servers).execute(
            "a = mcp__web__header('x-team')\nb = mcp__web__pay_and_exit()"
        )
        assert (run.steps["a"].result, run.steps["b"].status) == ("blue", "unknown")
        assert "cannot reach" in (await agent(servers).execute("mcp__web__pid()")).reason


def test_the_command_line_drives_the_real_git_and_time_servers_across_a_pause():
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    subprocess.run(
        ["git", "-C", "repo", *identity, "commit", "-qm", "First", "--allow-empty"], check=True
    )
    config(
        **{
            name: {"command": sys.executable, "args": ["-m", f"mcp_server_{name}"]}
            for name in ("git", "time")
        }
    )
    Path("a.plan").write_text("""
        shift = mcp__time__convert_time("UTC", "12:00", "Asia/Tokyo").time_difference
        made = mcp__git__git_create_branch(repo_path="repo", branch_name=f"at{shift}")
        return mcp__git__git_log(repo_path="repo")
    """)
    assert "there is no tool" in CliRunner().invoke(app, ["exec", "a.plan"]).stderr  # none unasked
    assert (
        CliRunner()
        .invoke(app, ["exec", "a.plan", "--mcp", ".mcp.json", "--approve", "writes"])
        .exit_code
        == 3
    )
    assert "First" in CliRunner().invoke(app, ["approve", "last", "made"]).stdout
    assert Path("repo/.git/refs/heads/at+9.0h").exists()
    assert not [
        child for child in psutil.Process().children() if "mcp_server" in str(child.cmdline())
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"command": sys.executable, "args": ["-c", "exit('no ${MY_TOKEN}')"]}, r"no \*\*\*"),
    ],
)
def test_a_server_that_does_not_start_is_reported_with_its_stderr(entry, message, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter22")
    with (
        pytest.raises(ToolError, match=rf"`bad`.*{message}.*Check the entry"),
        McpServers(config(bad=entry)),
    ):
        pass


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"comand": "x"}, 'line 4: .* Did you mean "command"'),
        ({"command": "x", "args": "-v"}, "line 5: .* a list of strings"),
        ({"command": "${NO_SUCH_VARIABLE}"}, "line 4: .* NO_SUCH_VARIABLE"),
        ({"type": "ws", "url": "ws://a.test"}, 'Use "stdio", "http" or "sse"'),
        ({"url": "http://[::1/mcp"}, "a url such as"),
        ({}, "line 3: .* either"),
    ],
)
def test_an_error_in_the_file_is_reported_with_its_line(entry, message):
    with pytest.raises(InputError, match=message):
        McpServers(config(one=entry))


def test_a_disabled_server_and_the_settings_of_other_clients_are_ignored():
    file = config(off={"command": "no-such-program", "disabled": True, "disabledTools": []})
    with McpServers(file) as servers:
        assert servers.tools == []
    McpServers(file, "off")
    with pytest.raises(InputError, match="Did you mean `off`"):
        McpServers(file, "of")
