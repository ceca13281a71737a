"""The notebooks of a run, whose entries are events."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from foreplan.engine.events import Event, Noted
from foreplan.plan.values import to_value
from foreplan.runtime.ledger import Account, Ledger


@dataclass(slots=True)
class StoredNotebook:
    account: Account
    ledger: Ledger

    def __contains__(self, key: str) -> bool:
        return key in self.account.notes

    def __getitem__(self, key: str) -> Any:
        return to_value(self.account.notes[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self.account.notes[key] = stored = to_value(value)
        self.ledger.post(Noted(self.account.step, self.account.key, key, stored))


def entries_by_step(history: Iterable[Event]) -> dict[str | None, dict[str, Any]]:
    """Of each step, only the notebook of its latest call."""
    by_call: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    by_step = {}
    for note in (event for event in history if isinstance(event, Noted)):
        by_call[note.call][note.key] = note.result
        by_step[note.step] = by_call[note.call]
    return by_step
