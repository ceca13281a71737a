import asyncio
import json
from io import StringIO
from pathlib import Path

import pytest
from support.cli import LEAD_TOOLS, foreplan

from foreplan import Agent
from foreplan.cli.live_view import LiveView
from foreplan.testing import ScriptedModel

SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
PLAN = "sent = mail('a')\nreturn {'note': think('Report', data=sent)}"


@pytest.fixture
def model(monkeypatch):
    Path("tools.py").write_text(LEAD_TOOLS)
    Path("rules.md").write_text("Answer in French.\n")
    Path("note.json").write_text(json.dumps(SCHEMA))
    scripted = ScriptedModel(["return mail('a')", PLAN, "Envoyé."])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: scripted)
    return scripted


@pytest.mark.parametrize("rules", ["@rules.md", "'Answer in French.'"])
def test_a_run_keeps_both_when_another_command_resumes_it(model, rules):
    started = foreplan(
        f"run Mail --tools tools.py --instructions {rules} --output-schema note.json"
    )
    assert started.exit_code == 3
    Path("rules.md").unlink()
    assert json.loads(foreplan("approve last sent").stdout) == {"note": "Envoyé."}
    assert ["Answer in French." in request.text for request in model.requests] == [True] * 3

    events = list(map(json.loads, foreplan("events last").stdout.splitlines()))
    assert [event["kind"] for event in events[-2:]] == ["answer_text", "run_ended"]
    assert "French" not in json.dumps(events)


def test_plan_and_check_take_the_schema(model):
    assert foreplan("plan Mail --tools tools.py --output-schema note.json").stdout.strip() == PLAN
    Path("plan.py").write_text("return price(1)")
    checked = foreplan("check plan.py --tools tools.py --output-schema note.json")
    assert (checked.exit_code, "the output must be {note: str}" in checked.stderr) == (2, True)


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("--instructions rules.md", "For that file, write @rules.md"),
        ("--instructions @gone.md", "gone.md"),
        ("--instructions @empty.md", "empty.md is empty"),
        ("--output-schema rules.md", "rules.md"),
        ("--output-schema list.json", "list.json is not a valid JSON Schema"),
    ],
)
def test_a_bad_option_is_refused_before_the_model_is_called(model, option, error):
    Path("list.json").write_text("[]")
    Path("empty.md").write_text("\n")
    result = foreplan(f"run Mail {option}")
    assert (result.exit_code, error in result.stderr, model.requests) == (2, True, [])


async def test_a_terminal_shows_the_answer_while_it_is_written(monkeypatch):
    shown = asyncio.Event()

    class Terminal(StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "Bonjour" in text:
                shown.set()
            return super().write(text)

    async def reply():
        yield "Bonjour "
        await shown.wait()
        yield "à tous"

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", Terminal())
    view = LiveView()
    agent = Agent([], ScriptedModel([reply()]), watch=view.watch)
    async with asyncio.timeout(60):
        run = await view.display_during(agent.execute("return think('Greet')"))
    assert run.output == "Bonjour à tous"
