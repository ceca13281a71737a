"""The names that Temporal stores. A running workflow cannot be replayed if one of them changes."""

import json
from decimal import Decimal

import pytest

from foreplan import Limits, Recovery
from foreplan.agents.requests import ResumeRequest, RunOptions, RunRequest
from foreplan.engine import Approval
from foreplan.engine.budget import Budget, Price, PriceTier
from foreplan.engine.events import ChargeRequested, Warned
from foreplan.errors import Diagnostic
from foreplan.models import ModelSettings
from foreplan.plan import ToolSpec
from foreplan.runtime.executor import ChildRef
from foreplan.runtime.tool_calls import Attempt
from foreplan.runtime.usage import Pricing, Reservation, WorkContext
from foreplan.temporal import messages
from foreplan.temporal.codec import MessageConverter

SETTINGS = ModelSettings(temperature=0.5, reasoning_effort="low")
PRICING = Pricing(8192, Price(3, 15), (PriceTier(9, Price(6, 30, 1, 7)),), True, SETTINGS)
CONTEXT = WorkContext("run", PRICING, Limits(), Budget(), notes={"total": Decimal("1.50")})
ATTEMPT = Attempt({"amount": Decimal("1.50")}, ToolSpec("pay"), "paid", 1, None)
ERROR = messages.SerializedError("PlanError", "", (Diagnostic("no such tool"),))
OPTIONS = RunOptions(Limits(), Recovery(), Approval.AUTO, False, model_settings=SETTINGS)
RESUME = ResumeRequest(OPTIONS, Limits(steps=3), False)
PATH = (ChildRef("clerk", False),)


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (OPTIONS, "limits recovery approval review instructions output_schema model_settings"),
        (
            RunRequest(OPTIONS, {}),
            "terms inputs origin goal planning_override plan repair by_weak_model "
            "thread context untrusted planned_in_thread",
        ),
        (RESUME, "terms asked retry"),
        (messages.ResumeEventInput([], "run", RESUME), "log run_id wanted"),
        (PRICING, "context_tokens price tiers may_reason settings"),
        (CONTEXT, "run_id tariff limits budget step key replies notes tagged"),
        (Budget(), "calls tokens dollars"),
        (
            ATTEMPT,
            "args spec step number seconds approved context instructions conversation tagged",
        ),
        (PATH[0], "name splits"),
        (ERROR, "kind message faults"),
        (
            Reservation(1, 100, None, Price(3, 15)),
            "reservation max_tokens shortfall max_price limit",
        ),
        (messages.WorkflowInput([], "run", [Warned("x")], ERROR), "log run_id opening trouble"),
        (messages.LogPage([], True, ERROR), "log is_driven trouble"),
        (messages.ResumeUpdate([], 3), "opening position"),
        (messages.CallInput(ATTEMPT, PATH, CONTEXT, 0), "attempt path account ticket"),
        (messages.PlanInput([], "plan", PATH, CONTEXT, 0), "log matter path account ticket"),
        (messages.ReserveUpdate(0, 100, PRICING), "ticket reads tariff"),
        (messages.ChargeUpdate(0, ChargeRequested("steps", "key")), "ticket wanted"),
        (messages.UsageReply(Reservation(1, None, None)), "grant refusal"),
        (messages.Report(Warned("x")), "event reservation receipt"),
        (messages.ReportSignal(0, [messages.Report(reservation=1)]), "ticket postings"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_message_keeps_its_stored_fields(message, fields):
    converter = MessageConverter()
    payload = converter.to_payload(message)
    assert list(json.loads(payload.data)) == fields.split()
    assert converter.from_payload(payload, type(message)) == message


def test_activities_and_handlers_keep_their_stored_names():
    activities = "greet opening resumed edited child_start fitting_specs tariff vet perform consult"
    activities += " secret_inputs check_output load_thread undo_events"
    assert set(messages.ActivityName) == {f"foreplan.{name}" for name in activities.split()}
    assert list(messages.PLANNING_COMMANDS) == ["plan", "revision", "diagnosis", "turn"]
    assert (messages.RUN_WORKFLOW, messages.REQUEST_WORKFLOW) == ("ForeplanRun", "ForeplanErrand")
    signals = messages.DECISION_SIGNAL, messages.DECISIONS_SIGNAL, messages.REPORT_SIGNAL
    updates = messages.RESUME_UPDATE, messages.RESERVE_UPDATE, messages.CHARGE_UPDATE
    assert (messages.READ_LOG_QUERY, signals) == ("read", ("leave", "decide_all", "post"))
    assert updates == ("go_on", "reserve", "charge")
