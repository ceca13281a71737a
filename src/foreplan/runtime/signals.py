"""Validates a signal for a run, and records it in the journal.

A signal is stored among the run's decisions, so it needs no lease, and whoever acts on decisions
acts on it. It answers no numbered question. Its place in that table is a negative number, which
derives from its key, so a signal that is sent again under the same key is stored only once.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Any

from foreplan._util.text import suggest
from foreplan.engine import RunStatus, events
from foreplan.errors import InputError
from foreplan.plan.signals import value_type
from foreplan.plan.spec import WAIT_FOR, Schema
from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.secrets import MASK, REFERENCE
from foreplan.plan.values.serialization import canonical
from foreplan.plan.values.types import is_opaque
from foreplan.runtime.decisions import coerced, signer
from foreplan.runtime.secret_flow import marked_signal
from foreplan.runtime.secrets import Vault
from foreplan.store.stored_run import StoredRun
from foreplan.tools import Tool
from foreplan.tools.functions import tool_credentials

ORIGIN_KEY = "signals"
"""Where a run's origin has the signals that its agent and sub-agents declare."""

_HIGHEST_NUMBER = -(2**32)
"""Below any negated question number, which `ReplacementShown` uses."""


def declared_signals(stored: StoredRun) -> dict[str, Schema]:
    """Return the signals that a run's agent and its sub-agents declare, by name."""
    declared = dict(stored.start.origin.get(ORIGIN_KEY, {}))
    for spec in stored.state.tools.values():
        declared |= spec.signals or {}
    return declared


def send(
    stored: StoredRun,
    tools: Mapping[str, Tool],
    name: str,
    value: Any,
    *,
    untrusted: bool,
    key: str | None,
    by: str | None,
) -> None:
    """Store a signal for a root run. See `Approvals.signal` for the arguments and errors."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a signal's name must be a string that is not empty, not {name!r}.")
    if key is not None and not (isinstance(key, str) and key):
        raise InputError(f"a signal's key must be a string that is not empty, not {key!r}.")
    declared, own = declared_signals(stored), stored.state.tools.get(WAIT_FOR.name)
    if declared and name not in declared and own != WAIT_FOR:
        raise InputError(f"run {stored.id} takes no signal `{name}`.{suggest(name, declared)}")
    if is_opaque(value := to_value(value)):  # it would use the wait up, and then fail the plan
        raise InputError(
            f"the signal `{name}` was not sent, as its value has an object that cannot be stored. "
            "Send data, such as a dict, a dataclass or an id."
        )
    value = coerced(f"the signal `{name}`", value, value_type(declared.get(name, {})))
    value = marked_signal(value, name, stored.state, (tool.spec for tool in tools.values()))
    journal, vault = stored.journal, Vault(stored.id, tool_credentials(tools))
    signal = events.Signalled(
        _number(name, key),
        name,
        vault.conceal(value, name),
        journal.now(),
        bool(untrusted),
        signer(by),
    )
    if key is not None and _was_sent(stored, signal):
        return
    state = stored.state
    if state.is_over or state.forced_end:
        status = state.forced_end[0] if state.forced_end else state.status
        can_retry = status is RunStatus.FAILED and not stored.undone_by
        remedy = " Retry the run, and then send it." * can_retry
        raise InputError(
            f"run {stored.id} has ended as {status}, so the signal `{name}` was not sent.{remedy}"
        )
    is_stored = journal.add_decision(stored.id, signal) or _was_sent(stored, signal)
    if not is_stored or _has_ended_without(stored, signal):
        raise InputError(f"run {stored.id} has ended, so the signal `{name}` was not sent.")


def _has_ended_without(stored: StoredRun, signal: events.Signalled) -> bool:
    """Return whether a run has completed since it was loaded, without reading a signal."""
    summary = stored.journal.summary(stored.id)
    if not summary or summary.status is not RunStatus.COMPLETED:
        return False
    return signal.question not in StoredRun.load(stored.journal, stored.id).state.waits.received


def _number(name: str, key: str | None) -> int:
    identity = json.dumps([name, key or secrets.token_hex()])
    # 52 bits, so that it is exact as a JSON number.
    return _HIGHEST_NUMBER - int(hashlib.sha256(identity.encode()).hexdigest()[:13], 16)


def _was_sent(stored: StoredRun, signal: events.Signalled) -> bool:
    """Return whether a signal's key has been used. Raise if that was for another value."""
    for first in stored.journal.decisions(stored.id):
        if isinstance(first, events.Signalled) and first.question == signal.question:
            # A secret may get another reference each time, and its text is not there to compare.
            if len({REFERENCE.sub(MASK, canonical(one.result)) for one in (first, signal)}) > 1:
                raise InputError(
                    f"the signal `{signal.name}` has been sent with this key and another value. "
                    "Give a new signal a new key."
                )
            return True
    return False
