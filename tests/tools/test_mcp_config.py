"""MCP configurations in the forms that their hosts write. No server is started."""

import io
import json
from pathlib import Path

import pytest

from foreplan.errors import InputError
from foreplan.tools.mcp.config import read_config

PROGRAM = {"command": "serve", "args": ["-v"], "env": {"A": "1"}}
URL = "https://shop.test/mcp"


def read(document, name=".mcp.json", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(document if isinstance(document, str) else json.dumps(document))
    return read_config(Path(name), **options)


def read_one(entry, name=".mcp.json"):
    [server] = read({"mcpServers": {"a": entry}}, name)
    return server


@pytest.mark.parametrize(
    "document",
    [
        {"a": PROGRAM, "$schema": "x", "_comment": "y"},
        {"servers": {"a": PROGRAM}, "inputs": []},
        {"mcp": {"servers": {"a": PROGRAM}}, "editor.tabSize": 2},
        {"amp.mcpServers": {"a": PROGRAM}},
        {"mcpServers": [{"name": "a", "transport": {"type": "stdio"} | PROGRAM}]},
        {"context_servers": {"a": {"command": PROGRAM | {"path": "serve"}}}},
        {"mcp": {"a": {"type": "local", "command": ["serve", "-v"], "environment": {"A": 1}}}},
        {"mcpServers": {"a": {"command": "serve -v", "env": {"A": "1", "B": None}, "url": ""}}},
    ],
)
def test_each_hosts_layout_gives_the_same_server(document):
    [server] = read(document)
    assert (server.name, server.transport) == ("a", "stdio")
    assert {key: getattr(server, key) for key in PROGRAM} == PROGRAM


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        *(({"type": kind, "url": URL}, "http") for kind in ("streamable_http", "remote", "HTTP")),
        *(({key: URL}, "http") for key in ("serverUrl", "httpUrl")),
        *(({key: "sse", "url": URL}, "sse") for key in ("type", "transport", "transportType")),
        ({"transport": {"type": "sse", "url": URL}}, "sse"),
        ({"type": "http", "url": URL, "command": "serve"}, "http"),
    ],
)
def test_each_spelling_of_a_transport_is_read(entry, transport):
    server = read_one(entry)
    assert (server.transport, server.url, server.command) == (transport, URL, "")


def test_codex_toml_is_read(monkeypatch):
    monkeypatch.setenv("SHOP", "zebra7-quartz")
    text = f'[mcp_servers.a]\nurl = "{URL}"\nbearer_token_env_var = "SHOP"\ntool_timeout_sec = 9\n'
    [server] = read(text + 'disabled_tools = ["pay"]', ".codex/config.toml")
    assert (server.headers, server.timeout) == ({"Authorization": "Bearer zebra7-quartz"}, 9)
    assert (server.offers("look"), server.offers("pay")) == (True, False)
    assert server.redact("bad zebra7-quartz") == "bad ***"


def test_codex_approval_modes_add_approvals_and_lift_none():
    def server(mode):
        text = f"""[mcp_servers.a]
            command = "serve"
            default_tools_approval_mode = "{mode}"
            tools.pay.approval_mode = "prompt"
            tools.look.approval_mode = "approve"
            tools.drop.enabled = false"""
        return read(text, "config.toml")[0]

    def asked(mode):
        calls = {"look": False, "note": True, "pay": True}
        return [name for name in calls if server(mode).needs_approval(name, is_write=calls[name])]

    assert asked("approve") == ["pay"]
    assert asked("writes") == ["note", "pay"]
    assert asked("prompt") == ["look", "note", "pay"]
    assert [server("auto").offers(name) for name in ("note", "drop")] == [True, False]
    with pytest.raises(InputError, match=r"line 3: .* needs one of auto"):
        server("always")


def test_claude_codes_rules_on_servers_are_honoured_or_refused():
    servers = {"mcpServers": dict.fromkeys("abcd", PROGRAM)}
    rules = {
        "allowedMcpServers": [{"serverName": name} for name in "abc"],
        "deniedMcpServers": [{"serverName": "b"}],
        "projects": {
            Path.cwd().as_posix(): {"disabledMcpServers": ["c"]},
            "/other": {"disabledMcpServers": ["a"]},
        },
    }
    assert [server.name for server in read(servers | rules)] == ["a"]
    with pytest.raises(InputError, match='"deniedMcpServers" cannot be enforced'):
        read(servers | {"deniedMcpServers": [{"serverCommand": ["serve", "-v"]}]})


def test_a_second_list_of_servers_is_used_or_reported(caplog):
    project = {"projects": {Path.cwd().as_posix(): {"mcpServers": {"b": PROGRAM}}}}
    assert [server.name for server in read({"mcpServers": {}} | project)] == ["b"]
    assert not caplog.text
    for second in project, {"servers": {"b": PROGRAM}}:
        assert [server.name for server in read({"mcpServers": {"a": PROGRAM}} | second)] == ["a"]
    assert caplog.text.count("only the servers under `mcpServers` are used") == 2


def test_a_list_of_tools_may_be_a_string():
    assert read_one(PROGRAM | {"tools": "*"}).offers("pay")
    assert not read_one(PROGRAM | {"excludeTools": "look, pay"}).offers("pay")


def test_a_hosts_folder_stands_for_the_project_around_it(monkeypatch):
    monkeypatch.setenv("NAME", "x")
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "{env:NAME}", "$NAME"]
    entry = {"command": "serve", "args": args, "envFile": "${workspaceFolder}/.env"}
    (root := Path("my app").absolute()).mkdir()
    (root / ".env").write_text("# keys\nexport API_KEY='zebra7 quartz'\nB=1\n")
    server = read_one(entry | {"env": {"B": "2"}}, "my app/.vscode/mcp.json")
    assert (server.folder, server.args) == (root, [str(root / "a"), "my app", "x", "$NAME"])
    assert server.env == {"API_KEY": "zebra7 quartz", "B": "2"}
    assert server.redact("zebra7 quartz") == "***"
    assert read_one(entry, "my app/.gemini/settings.json").args[-1] == "x"
    plugin = read_one({"command": "${CLAUDE_PLUGIN_ROOT}/serve"}, "my app/.mcp.json")
    assert (plugin.command, plugin.args) == (f"{root}/serve", [])


INPUTS = """{
  // VS Code asks for these
  "inputs": [
    {"id": "shop-pin", "type": "promptString", "password": true},
    {"id": "town", "type": "pickString", "default": "Oslo"},
  ],
  "servers": {"a": {"command": "serve", "args": ["${input:shop-pin}", "${input:town}"]}},
}"""


def test_an_input_is_given_or_set_or_has_a_default(monkeypatch):
    with pytest.raises(InputError, match=r"line 7: .*Set FOREPLAN_INPUT_SHOP_PIN"):
        read(INPUTS)
    monkeypatch.setenv("FOREPLAN_INPUT_SHOP_PIN", "zebra7")
    [server] = read(INPUTS)
    assert (server.args, server.redact("zebra7 in Oslo")) == (["zebra7", "Oslo"], "*** in Oslo")
    assert read(INPUTS, inputs={"shop-pin": "1", "town": "Rome"})[0].args == ["1", "Rome"]


def test_a_person_is_asked_once_for_an_input(monkeypatch):
    monkeypatch.setattr("foreplan.tools.mcp.variables.has_terminal", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("Oslo\nRome\n"))
    entry = {"command": "serve", "args": ["${input:town}"] * 2}
    assert read({"inputs": [{"id": "town"}], "servers": {"a": entry}})[0].args == ["Oslo"] * 2


@pytest.mark.parametrize(
    ("entry", "beside"),
    [
        *(({key: ["look"]}, {}) for key in ("tools", "includeTools", "allowedTools")),
        *(({key: ["pay"]}, {}) for key in ("disabledTools", "excludeTools")),
        ({"tools": ["*"], "disabledTools": ["pay"], "alwaysAllow": ["pay"], "trust": True}, {}),
        ({}, {"permissions": {"deny": ["mcp__a__pay", "Bash(rm *)"]}}),
        ({}, {"tools": {"a_p*": False}}),
        ({}, {"tools": {"exclude": ["pay"]}}),
        ({}, {"permission": {"a_pay": "deny"}}),
    ],
)
def test_a_list_of_tools_is_honoured(entry, beside):
    [server] = read({"mcpServers": {"a": PROGRAM | entry}} | beside)
    assert list(filter(server.offers, ["look", "pay"])) == ["look"]


@pytest.mark.parametrize(
    ("entry", "beside"),
    [
        ({"enabled": False}, {}),
        ({"isActive": False}, {}),
        ({}, {"mcp": {"excluded": ["b"]}}),
        ({}, {"mcp": {"allowed": ["a"]}}),
        ({}, {"disabledMcpjsonServers": ["b"]}),
    ],
)
def test_a_server_that_is_switched_off_is_left_out(entry, beside):
    servers = {"a": PROGRAM, "b": {"command": "${NO_SUCH_VARIABLE}"} | entry}
    assert [server.name for server in read({"mcpServers": servers} | beside)] == ["a"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"sandboxEnabled": True}, "cannot be enforced"),
        ({"require_approval": "always"}, "cannot be enforced"),
        ({"readOnly": True}, "cannot be enforced"),
        ({"disabledTool": ["pay"]}, 'Did you mean "disabledTools"'),
        ({"excludeTools": {"pay": True}}, "a list of strings"),
        ({"enabled": "no"}, "true or false"),
        ({"timeout": -1}, "a positive number"),
        ({"headersHelper": "get-token"}, "is not run"),
        ({"envFile": "none.env"}, "cannot read"),
    ],
)
def test_what_cannot_be_honoured_is_refused(entry, message):
    with pytest.raises(InputError, match=rf"line 1: the server `a` .*{message}"):
        read_one(PROGRAM | entry)


@pytest.mark.parametrize(
    ("entry", "seconds"),
    [({"timeout": 60}, 60), ({"timeout": 2000}, 2), ({"timeout": 1800, "alwaysAllow": []}, 1800)],
)
def test_a_timeout_is_read_in_its_hosts_unit(entry, seconds):
    assert read_one(PROGRAM | entry).timeout == seconds


def test_an_empty_section_is_valid_and_another_file_is_not():
    assert read({"mcpServers": {}}) == read({"mcp": {}}) == []
    with pytest.raises(InputError, match="names no server"):
        read({"name": "app", "scripts": {"test": "pytest"}})
