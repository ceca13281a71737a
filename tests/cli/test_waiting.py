"""The command line says what a run waits for, and sends it signals."""

import json
from pathlib import Path

from support.cli import foreplan

from foreplan.testing import ScriptedModel

TOOLS = """
from foreplan import tool

@tool
def refund(code: str) -> str:
    return f"refunded {code}"
"""


def test_a_waiting_run_is_shown_and_its_suggested_command_sends_the_signal():
    Path("plan.py").write_text("parcel = wait_for('it came', timeout=3600)\nreturn parcel.grams")
    started = foreplan("exec plan.py")
    assert started.exit_code == 3
    for shown in started.stderr, foreplan("show last").stdout:
        assert "`parcel` waits for the signal `it came` until 20" in shown
    assert "(`parcel` waits for the signal `it came`; due 20" in foreplan("runs").stdout
    [listed] = json.loads(foreplan("runs --json").stdout)["runs"]
    assert listed["due_at"] == json.loads(foreplan("show last --json").stdout)["due_at"]

    early = foreplan("signal last other -5")
    assert (early.exit_code, "No wait has taken these signals: other" in early.stderr) == (3, True)
    [command] = (line for line in started.stderr.splitlines() if "foreplan signal" in line)
    sent = foreplan(command.removeprefix("  foreplan ") + """ '{"grams": 5}'""")
    assert (sent.exit_code, sent.stdout) == (0, "5\n")
    late = foreplan("signal last other")
    assert (late.exit_code, "has ended as completed" in late.stderr) == (2, True)


def test_a_declared_signal_is_remembered_and_an_untrusted_one_holds_a_write(monkeypatch, clock):
    Path("tools.py").write_text(TOOLS)
    model = ScriptedModel(["return refund(wait_for('came'))", "return wait_for('came')"])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    options = "--tools tools.py --signal 'came=The parcel is here.' --approval-seconds 60"
    assert foreplan(f"run 'Refund the parcel once it is here.' {options}").exit_code == 3
    assert "Did you mean `came`" in foreplan("signal last cam a").stderr
    held = foreplan("signal last came a --untrusted").stderr
    assert "untrusted data" in held
    assert "it counts as rejected" in held
    clock.advance(60)
    assert "the approval of `refund` expired" in foreplan("show last").stdout
    assert foreplan("resume last").stdout == "a\n"
    assert "The parcel is here." in model.requests[-1].text
