"""`foreplan chat`, `--thread` and `--context`."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.cli import foreplan
from typer.testing import CliRunner

from foreplan.cli.app import app

TOOLS = """
import asyncio
from foreplan import current_step, tool

@tool(effect="read")
def orders() -> list[str]:
    return [f"{current_step().context['user']}-{n}" for n in (1, 2)]

@tool(approve=True)
def cancel(order: str) -> str:
    return f"{order} cancelled for {current_step().context['user']}"

@tool(effect="read")
async def hang() -> None:
    print("hanging")
    await asyncio.Event().wait()

@tool(effect="read")
def context() -> str:
    return repr(dict(current_step().context))
"""
PLANNER = """
class Literal:
    async def plan(self, brief):
        return brief.checker.check_text(f"return {brief.goal}").passed()

PLANNER = Literal()
"""
OPTIONS = ["--tools", "tools.py", "--planner", "literal.py", "--context", "user=ann"]
UP, LEFT = "\x1b[A", "\x1b[D"


@pytest.fixture(autouse=True)
def files(isolated):
    """Write tools, and a planner for which each goal is the expression to return."""
    Path("tools.py").write_text(TOOLS)
    Path("literal.py").write_text(PLANNER)


def test_commands_share_a_thread_and_an_approval_keeps_the_context():
    options = [*OPTIONS, "--thread", "t"]
    foreplan("start", "orders()", *options)
    assert foreplan("run", "cancel(answer_1[1])", *options).exit_code == 3
    assert foreplan("approve last cancel").stdout == "ann-2 cancelled for ann\n"
    assert "Thread\n  t\n\nContext\n  user = ann\n" in foreplan("show last").stdout

    planned = foreplan("plan", "answer_2", *OPTIONS[:4], "--thread", "t", "-o", "again.plan")
    assert "note:" not in planned.stderr
    run = json.loads(foreplan("exec again.plan --thread t --json").stdout)
    assert (run["thread"], run["output"]) == ("t", "ann-2 cancelled for ann")
    assert "ann-1" in foreplan("run", "cancel(answer_1[0])", *options, "--dry-run").stdout


def test_a_context_value_is_json_or_else_a_string():
    Path("show.plan").write_text("return context()")
    pairs = "a=7", "b=007", "c=3.10", 'd=["x"]', "e=true"
    flags = [word for pair in pairs for word in ("--context", pair)]
    shown = foreplan("exec", "show.plan", "--tools", "tools.py", *flags).stdout
    assert shown == "{'a': 7, 'b': '007', 'c': '3.10', 'd': ['x'], 'e': True}\n"
    assert "--context NAME=VALUE" in foreplan("exec show.plan --context ann").stderr


def test_each_line_of_a_pipe_is_a_message():
    lines = "orders()[1]\n\ncancel(answer_1)\nanswer_1.upper()\n"
    result = CliRunner().invoke(app, ["chat", *OPTIONS], input=lines)
    assert (result.exit_code, result.stdout) == (3, "ann-2\nANN-2\n")
    assert "foreplan approve" in result.stderr
    thread = re.search(r"add --thread (\S+)", result.stderr)[1]
    later = CliRunner().invoke(app, ["chat", *OPTIONS, "--thread", thread], input="answer_3")
    assert (later.exit_code, later.stdout) == (0, "ANN-2\n")


@contextmanager
def terminal(*arguments):
    """Yield a chat's process, and a function that types keys and waits for some text."""
    keyboard, screen = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "foreplan", "chat", *OPTIONS, *arguments]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], screen)
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        os.close(screen)

        def type_until(keys, *expected):
            os.write(keyboard, keys.encode())
            shown = b""
            for text in expected:
                while text.encode() not in shown:
                    shown += os.read(keyboard, 4096)
                shown = shown.partition(text.encode())[2]

        try:
            yield process, type_until
        finally:
            process.kill()
            os.close(keyboard)


def test_at_a_terminal_lines_are_edited_and_approvals_are_asked_in_place():
    foreplan("run", "orders()", *OPTIONS, "--thread", "t")
    with terminal("--thread", "t") as (process, type_until):
        type_until("", "> orders()", "ann-2", "> ")
        type_until(f"{UP}[1]\x01cancel(\x05)\n", 'May cancel(order="ann-2") run?', "[l]ater: ")
        type_until("l\n", "Type /waiting", "> ")
        type_until("hang()\n", "hanging")
        process.send_signal(signal.SIGINT)
        type_until("", "the run was interrupted", "> ")
        type_until("/waiting\n", "[l]ater: ")
        type_until("y\n", "ann-2 cancelled for ann\r\n> ")
        type_until(f"answer_2[:]{LEFT}3\n", "ann\r\n> ")
        type_until("\x04", "add --thread t")
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("message", "shown", "number", "code"),
    [("hang()", "hanging", signal.SIGTERM, 1), ("cancel('a')", "[l]ater: ", signal.SIGINT, 0)],
)
def test_sigterm_ends_a_chat_and_so_does_ctrl_c_at_a_question(message, shown, number, code):
    with terminal() as (process, type_until):
        type_until("", "> ")
        type_until(f"{message}\n", shown)
        process.send_signal(number)
        type_until("", "To continue this conversation")
        assert process.wait() == code


def test_ctrl_c_ends_a_chat_while_a_question_is_open_but_not_reading(monkeypatch):
    """Otherwise the question would go on, and take the next message as its answer."""
    monkeypatch.setenv("VISUAL", "sh -c 'echo editing; read line'")
    with terminal("--review") as (process, type_until):
        type_until("", "> ")
        type_until("cancel('a')\n", "[l]ater: ")
        type_until("e\n", "editing")
        process.send_signal(signal.SIGINT)
        type_until("", "To continue this conversation")
        assert process.wait() == 0
