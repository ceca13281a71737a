"""Deciding on, resuming and cancelling stored runs, with commands and at a terminal."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.cli import foreplan
from support.gates import until
from support.servers import chat_stream

from foreplan import Agent
from foreplan.testing import ScriptedModel
from foreplan.tools import load_tools

TOOLS = """
import os, time
from pathlib import Path
from foreplan import tool

@tool(approve=True, resource="mail")
def mail(to: str, copies: int = 1) -> str:
    print(to, copies, file=open("mails", "a"))
    return to

@tool(approve=True)
def put(**fields) -> None: ...

@tool(effect="read")
def await_mail() -> str:
    print("awaiting", flush=True)
    while not Path("mails").exists():
        time.sleep(0.01)
    return "mailed"

@tool(effect="read")
def broken() -> int:
    raise RuntimeError("closed")

@tool(undo=lambda name: Path(name).unlink())
def create(name: str) -> str:
    Path(name).touch()
    return name
"""
FOREPLAN = [sys.executable, "-m", "foreplan"]


@pytest.fixture(autouse=True)
def files(isolated):
    Path("tools.py").write_text(TOOLS)


def exec_arguments(script, *options):
    Path("a.plan").write_text(script)
    return "exec", "a.plan", "--tools", "tools.py", *options


def printed_commands(result):
    return [
        shlex.split(line) for line in re.findall(r"^  foreplan (.*)", result.stderr, re.MULTILINE)
    ]


@pytest.fixture
def background():
    started = []

    def start(script):
        command = [*FOREPLAN, *exec_arguments(script)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(process := subprocess.Popen(command, text=True, **pipes))
        assert any("awaiting" in line for line in iter(process.stderr.readline, ""))
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_pause_exits_3_and_prints_a_command_that_works_from_any_folder(tmp_path):
    store = str(tmp_path / "odd name.db")
    paused = foreplan(*exec_arguments("return [mail(to) for to in ['a']]", "--store", store))
    assert paused.exit_code == 3
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    done = foreplan(*printed_commands(paused)[0], "--json")
    assert (done.exit_code, json.loads(done.stdout)["output"]) == (0, ["a"])
    assert (tmp_path / "mails").read_text() == "a 1\n"


def test_an_edit_is_read_as_the_type_of_its_argument():
    foreplan(*exec_arguments("mail('a')"))
    refused = foreplan("approve", "last", "mail", "--set", "copies=many")
    assert (refused.exit_code, "must be int" in refused.stderr) == (2, True)
    foreplan("approve", "last", "mail", "--set", "to=007", "--set", "copies=2")
    assert Path("mails").read_text() == "007 2\n"


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        ("str", "12", "12"),
        ("str", "null", "null"),
        ("int", "-12", -12),
        ("bool", "Yes", True),
        ("list[int]", "[1]", [1]),
    ],
)
def test_an_answer_is_read_as_the_type_that_was_asked_for(kind, typed, value):
    foreplan(*exec_arguments(f"it = ask_user('Well?', returns={kind})\nreturn it"))
    assert json.loads(foreplan("answer", "last", "it", typed, "--json").stdout)["output"] == value


THIRTY = "sent = [mail(f'u{n}', copies=2) for n in range(30)]"


def mailed():
    return [int(line.split()[0][1:]) for line in Path("mails").read_text().splitlines()]


def test_all_but_two_rows_of_a_batch_are_approved_by_its_number():
    paused = foreplan(*exec_arguments(THIRTY))
    assert "30 calls of mail, with copies=2:" in paused.stderr
    assert re.search(r'30 +sent\[29\] +"u29"', foreplan("show", "last").stdout)
    whole = printed_commands(paused)[0]
    done = foreplan(*whole, "--except", "sent[3]", "--except", "sent[17]", "--by", "dana")
    assert (done.exit_code, mailed()) == (0, [n for n in range(30) if n not in (3, 17)])
    assert re.search(r'dana skipped `sent.3.` at .*"u3"', foreplan("show", "last").stdout)
    assert "dana approved `sent[29]`" in foreplan(*whole).stderr


def test_all_covers_no_call_that_was_not_shown():
    paused = foreplan(*exec_arguments("a = mail('u0')\nb = mail('u1')\nc = mail(a + '2')"))
    stale = printed_commands(paused)[0]
    assert foreplan("approve", "last", "a").exit_code == 3
    assert "not those of batch" in foreplan(*stale).stderr
    unasked = foreplan("approve", "last", "--all")
    assert (unasked.exit_code, '"u02"' in unasked.stderr) == (2, True)
    assert "not in batch" in foreplan("approve", "last", "--all", "--except", "a").stderr
    assert (foreplan("skip", "last", "b", "c").exit_code, mailed()) == (0, [0])


def test_a_batch_number_does_not_cover_a_newer_run():
    *_, number = printed_commands(foreplan(*exec_arguments("mail('u0')\nmail('u1')")))[0]
    foreplan(*exec_arguments("mail('u0')\nmail('u1')"))
    assert "not those of batch" in foreplan("approve", "last", "--all", "--batch", number).stderr
    assert not Path("mails").exists()


def test_a_table_has_the_sum_of_each_amount_and_hides_no_character():
    paused = foreplan(*exec_arguments("mail('a' * 300 + 'z', 20)\nmail('\\u202e', 22)"))
    assert re.search(r'a{300}z" +20\n.*"\\u202e" +22\n +sum +42\n', paused.stderr)


@pytest.mark.parametrize(
    ("calls", "total"),
    [
        ("put(amount=1, currency='EUR')\nput(amount=2, currency='JPY')", []),
        ("put(invoice=1)\nput(invoice=2)", []),
        ("put(amount=10**30)\nput(amount=1)", [str(10**30 + 1)]),
        ("put(amount=1e300)\nput(amount=1)", []),
    ],
)
def test_a_table_has_no_sum_that_would_be_wrong(calls, total):
    paused = foreplan(*exec_arguments(calls))
    assert (paused.exit_code, re.findall(r"\n +sum +(.*)", paused.stderr)) == (3, total)


@pytest.mark.parametrize("count", [1, 2])
def test_an_arguments_name_cannot_pass_for_a_line_of_its_own(count):
    script = f"for n in range({count}):\n    put(**{{'a\\nfake': n, 'b\\nfake': 0}})"
    paused = foreplan(*exec_arguments(script))
    assert "a\\nfake" in paused.stderr
    assert not re.search(r"(?m)^ *fake", paused.stderr)


def test_reject_fails_the_run_and_cancel_ends_it():
    foreplan(*exec_arguments("mail('a')"))
    rejected = foreplan("reject", "last", "mail", "--reason", "not now")
    assert (rejected.exit_code, "not now" in rejected.stderr) == (1, True)
    assert foreplan("cancel", "last").exit_code == 2
    assert foreplan(*printed_commands(rejected)[0]).exit_code == 3
    assert foreplan("cancel", "last").exit_code == 0
    assert (foreplan("resume", "last").exit_code, Path("mails").exists()) == (1, False)


def test_a_limit_prints_the_flag_that_raises_it():
    Path("mails").touch()
    stopped = foreplan(*exec_arguments("return [await_mail() for n in [1, 2]]", "--max-steps", "1"))
    ((*command, flag, _),) = printed_commands(stopped)
    assert (stopped.exit_code, foreplan(*command, flag, "2").exit_code) == (3, 0)


def test_an_escalation_takes_guidance_on_the_same_model_and_show_has_the_diff(serve):
    replies = iter(["It is closed.", "return 0"])
    server = serve(lambda request: chat_stream(next(replies)))
    model = "--model", "any", "--base-url", server.url, "--max-revisions", "0"
    stopped = foreplan(*exec_arguments("return broken()", "--repair", *model))
    assert (stopped.exit_code, "diagnosis: It is closed." in stopped.stderr) == (3, True)
    assert foreplan("resume", "last", "--guidance", "Use zero.").stdout == "0\n"
    assert "-return broken\n    +return 0" in foreplan("show", "last").stdout


def test_a_loop_whose_iteration_waits_is_shown_as_waiting():
    paused = foreplan(*exec_arguments("sent = [mail(to) for to in ['a']]"))
    for text in paused.stderr, foreplan("show", "last").stdout:
        assert re.search(r"waiting +sent$", text, re.MULTILINE)
        assert "waiting: 2 waiting;" in text


def escalating(serve):
    server = serve(lambda request: chat_stream("It is closed."))
    model = "--model", "any", "--base-url", server.url, "--max-revisions", "0"
    return exec_arguments("made = create('made')\nreturn broken()", "--repair", *model)


def test_an_escalation_offers_an_undo_that_works_from_any_folder(serve, tmp_path):
    stopped = foreplan(*escalating(serve), "--store", tmp_path / "runs.db")
    [command] = [words for words in printed_commands(stopped) if words[0] == "undo"]
    assert shlex.join(command) in foreplan("show", *command[1:]).stdout
    Path("elsewhere").mkdir()
    for _ in range(2):
        os.chdir(tmp_path / "elsewhere")
        done = foreplan(*command)
        assert (done.exit_code, json.loads(done.stdout)["undone"]) == (0, ["made"])
    assert not (tmp_path / "made").exists()
    shown = foreplan("show", *command[1:]).stdout
    assert (f"is run undo-{command[1]}" in shown, "foreplan undo" in shown) == (True, False)


def test_at_a_terminal_an_escalation_can_be_undone(serve):
    code, output = at_a_terminal(escalating(serve), ("[u]ndo the run", "u"))
    assert (code, json.loads(output)["undone"], Path("made").exists()) == (0, ["made"], False)


def test_a_decision_reaches_the_process_that_runs_the_other_branches(background):
    process = background("a = await_mail()\nb = mail('a')\nreturn a")
    asyncio.run(until(lambda: json.loads(foreplan("show last --json").stdout)["questions"]))
    refused = foreplan("resume", "last")
    assert (refused.exit_code, f"process {process.pid}" in refused.stderr) == (2, True)
    assert foreplan("approve", "last", "b").exit_code == 0
    assert process.communicate()[0] == "mailed\n"


def test_cancel_stops_another_process(background):
    process = background("await_mail()")
    assert json.loads(foreplan("cancel", "last", "--json").stdout)["status"] == "cancelled"
    assert process.wait() == 1


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_run_resumes_after_ctrl_c(background, stop):
    process = background("return await_mail()")
    process.send_signal(stop)
    assert "foreplan resume" in process.communicate()[1]
    Path("mails").touch()
    assert foreplan("resume", "last").stdout == "mailed\n"


def test_a_decision_on_a_run_started_from_python_is_only_recorded(office):
    run = asyncio.run(office.agent().execute("return mail('a')"))
    assert foreplan("resume", run.id).exit_code == foreplan("undo", run.id).exit_code == 2
    left = foreplan("approve", run.id, "mail")
    assert (left.exit_code, "decision is recorded" in left.stderr) == (3, True)
    assert asyncio.run(office.agent().resume(run.id)).output == "sent"


def test_prune_keeps_a_waiting_run():
    foreplan(*exec_arguments("mail('a')"))
    foreplan(*exec_arguments("return 1"))
    assert foreplan("prune", "--older-than", "soon").exit_code == 2
    assert foreplan("prune", "--older-than", "1h").stdout == "Deleted 0 runs.\n"
    assert foreplan("prune", "--older-than", "0s").stdout == "Deleted 1 run.\n"
    assert "waiting" in foreplan("runs").stdout


def at_a_terminal(arguments, *exchanges, editor=""):
    """Type each answer once its prompt appears. Return the exit code and the output."""
    pty = pytest.importorskip("pty")
    keyboard, terminal = pty.openpty()
    environment = os.environ | {"VISUAL": editor, "TERM": "xterm"}
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*FOREPLAN, *arguments], env=environment, text=True, **streams
    ) as process:
        os.close(terminal)
        try:
            screen = b""
            for prompt, typed in exchanges:
                while prompt.encode() not in screen:
                    screen += os.read(keyboard, 4096)
                if typed is not None:
                    screen = b""
                    os.write(keyboard, f"{typed}\n".encode())
            with suppress(OSError):
                while os.read(keyboard, 4096):
                    pass
            return process.wait(), process.stdout.read()
        finally:
            process.kill()
            os.close(keyboard)


def test_at_a_terminal_questions_are_asked_while_other_branches_run():
    script = "a = await_mail()\nb = mail('a')\nreturn [a, ask_user(b, returns=int)][1]"
    exchanges = [("[e]dit", "e"), ("to [a]", "b"), ("copies [1]", "")]
    exchanges += [("Answer (int", "many"), ("Answer (int", "3")]
    assert at_a_terminal(exec_arguments(script), *exchanges) == (0, "3\n")
    assert Path("mails").read_text() == "b 1\n"


def test_at_a_terminal_smollms_plan_is_shown_before_its_writes_are_asked_about():
    Path("plain.py").write_text("from foreplan import tool\n@tool\ndef look(n: int): return n")
    model = ScriptedModel(["found = look(7)\nreturn found"])
    model.name = "ollama:smollm2"
    Agent(load_tools(Path("plain.py")), model, record="replies.jsonl").run_sync("Look.")
    arguments = ["run", "Look.", "--tools", "plain.py", "--model", "replay:replies.jsonl"]
    for shown in "! found = look(", 'effect="read"':
        assert at_a_terminal(arguments, (shown, None), ("[l]ater", "y")) == (0, "7\n")
    assert 'effect="read"' in foreplan(*arguments).stderr
    assert foreplan(*arguments, "--approve", "marked").exit_code == 0


SLOW_SHUTDOWN = """
import asyncio
from foreplan.runtime.driver import Driver

stop_tasks = Driver._stop_tasks

async def stop_slowly(driver):
    await asyncio.sleep(1)
    await stop_tasks(driver)

Driver._stop_tasks = stop_slowly
"""


def test_at_a_terminal_a_question_that_is_drawn_before_it_is_stored_is_still_asked():
    tools = Path("tools.py")
    tools.write_text(tools.read_text() + SLOW_SHUTDOWN)
    assert at_a_terminal(exec_arguments("mail('a')"), ("[l]ater", "y"))[0] == 0
    assert Path("mails").read_text() == "a 1\n"


def test_at_a_terminal_two_rows_are_skipped_and_one_is_edited_and_the_rest_are_approved():
    exchanges = [("Approve 30", "s"), ("to skip", "4 31"), ("not a row", "s"), ("to skip", "4, 18")]
    exchanges += [("Approve 28", "e"), ("to edit", "30"), ("to [u29]", "u99"), ("copies", "")]
    assert at_a_terminal(exec_arguments(THIRTY), *exchanges, ("Approve 27", "a"))[0] == 0
    assert mailed() == [*(n for n in range(29) if n not in (3, 17)), 99]


def test_at_a_terminal_the_rows_that_a_revision_keeps_after_a_rejection_are_asked_again():
    script = "a = mail('u0')\nb = mail('u1')\nc = mail('u2')"
    model = ScriptedModel([script + "\nreturn 1", script.replace("u0", "u9") + "\nreturn 1"])
    agent = Agent(load_tools(Path("tools.py")), model, record="replies.jsonl")
    asyncio.run(agent.reject(agent.run_sync("Mail u0, u1, u2.").id, "a"))
    arguments = "run", "Mail u0, u1, u2.", "--tools", "tools.py", "--model", "replay:replies.jsonl"
    exchanges = [("Approve 3", "r"), ("to reject", "1"), ("Reason", ""), ("Approve 3", "a")]
    assert (at_a_terminal(arguments, *exchanges)[0], mailed()) == (0, [9, 1, 2])


def test_at_a_terminal_all_shows_the_batch_and_asks():
    foreplan(*exec_arguments(THIRTY))
    arguments = "approve", "last", "--all", "--except", "sent[0]"
    assert at_a_terminal(arguments, ('"u29"', None), ("[y]es", "y"))[0] == 0
    assert mailed() == list(range(1, 30))


def test_typeahead_does_not_approve_a_call():
    arguments = exec_arguments("mail(mail('a'))")
    assert at_a_terminal(arguments, ("[l]ater", "y\ny"), ("[l]ater", "l")) == (3, "")
    assert Path("mails").read_text() == "a 1\n"


def test_at_a_terminal_a_question_can_be_postponed():
    assert at_a_terminal(exec_arguments("mail('a')"), ("[l]ater", "l")) == (3, "")


def test_a_printed_command_chooses_among_candidates_that_disagree(monkeypatch):
    model = ScriptedModel(["return 'one'", "return 'two'"])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    waiting = foreplan("run Say --tools tools.py --candidates 2")
    (command,) = [words for words in printed_commands(waiting) if "--choose" in words]
    assert (waiting.exit_code, foreplan(*command).stdout) == (3, "two\n")
    assert "Trial 1: finished\n    return 'one'" in foreplan("show last").stdout


def test_a_plan_is_reviewed_in_the_editor():
    Path("edit.py").write_text("import sys\nopen(sys.argv[1], 'w').write('return 2')")
    arguments, editor = exec_arguments("return mail('a')", "--review"), f"{sys.executable} edit.py"
    assert at_a_terminal(arguments, ("[e]dit", "e"), editor=editor) == (0, "2\n")


def test_the_refund_example_survives_its_kill_with_one_refund():
    demo = Path(__file__).parents[2] / "examples" / "refund" / "demo.py"
    shown = subprocess.run([sys.executable, demo], capture_output=True, text=True, check=True)
    assert "May refund(" in shown.stderr
    assert "take effect?" in shown.stderr
    assert shown.stdout.endswith("refunds: 1, mails: 1\n")


def test_the_export_example_survives_its_kill_and_repeats_no_call():
    demo = Path(__file__).parents[2] / "examples" / "export" / "demo.py"
    shown = subprocess.run([sys.executable, demo], capture_output=True, text=True, check=True)
    before, _, log = shown.stdout.partition("The API's log:\n")
    assert "4 overdue, 171.70 in all: job-1.csv" in before
    assert [line for line in log.splitlines() if line != "export_status running"] == [
        "list_invoices None",
        "list_invoices 3",
        "list_invoices 6",
        "start_export INV-1 INV-3 INV-6 INV-7",
        "export_status done",
    ]
