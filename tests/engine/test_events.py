"""Each event has a stored kind of its own, and a mistake in declaring one fails at import."""

from dataclasses import dataclass, is_dataclass
from decimal import Decimal

import pytest

from foreplan.engine import events
from foreplan.engine.events import Event
from foreplan.store.blobs import BlobReader
from foreplan.store.codec import decode, encode

STORED_KINDS = """
    Answered Approved BlockSuspended CallIssued CallVetted CallbackPassedOn CallerAsked
    CallsCounted CallsPredicted Skipped
    CancelRequested CapReached ChargeRequested ChildPaused Concluded Continued Diagnosed Exchanged
    LimitReached LoopOpened ModelCalled ModelReserved Noted PlanAccepted PlanApproved PlanDrafted
    PlanRevised PlanningFailed Printed RecoveryExhausted Rejected ReplacementShown
    ResolvedWithBlanks RetryDue RevisionFailed RevisionStarted RisksReported RunEnded RunResumed
    RunStarted Settled SkillLoaded StepBypassed StepCleared StepCompleted StepFailed StepPutBack
    StepResolved StepStarted TrialEnded TrialStarted TurnStarted UntrustedReported Warned
    ThreadLoaded
    ModelAsked ModelFailed ReplyRejected ReplyStreamed
    ExpirySet SignalDelivered Signalled WaitExpired WaitStarted
"""
"""Stored runs depend on these names. Add to them, but never change or remove one."""


@pytest.fixture
def scratch_registry():
    before = dict(Event.by_kind)
    yield
    for kind in Event.by_kind.keys() - before.keys():
        del Event.by_kind[kind]


def test_no_stored_kind_changes():
    assert set(Event.by_kind) == set(STORED_KINDS.split())


def test_every_class_in_the_module_is_a_registered_dataclass():
    classes = {value for value in vars(events).values() if isinstance(value, type)}
    defined = {cls for cls in classes if cls.__module__ == events.__name__} - {Event}
    assert defined == set(Event.by_kind.values())
    assert all(map(is_dataclass, defined))


def test_a_new_event_is_stored_under_its_kind(scratch_registry):
    @dataclass(frozen=True, slots=True)
    class Renamed(Event):
        kind = "Pinged"
        step: str

    row = encode(Renamed("a"))
    assert (row.kind, decode(row.kind, row.data, BlobReader(row.blobs.get))) == (
        "Pinged",
        Renamed("a"),
    )


def test_a_field_that_cannot_be_stored_is_reported_with_its_event(scratch_registry):
    @dataclass(frozen=True, slots=True)
    class Priced(Event):
        kind = "Priced"
        cost: Decimal

    with pytest.raises(TypeError, match="Priced has a field that is not plain JSON"):
        encode(Priced(Decimal(1)))


@pytest.mark.parametrize(
    ("base", "body", "problem"),
    [
        (Event, {}, "needs a line `kind"),
        (events.Warned, {}, "needs a line `kind"),
        (Event, {"kind": "Pinged", "__annotations__": {"kind": str}}, "no annotation"),
        (Event, {"kind": "Warned"}, "same kind as Warned"),
    ],
)
def test_a_missing_or_duplicate_kind_is_refused(scratch_registry, base, body, problem):
    with pytest.raises(TypeError, match=problem):
        type("Pinged", (base,), body)
