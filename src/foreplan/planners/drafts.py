"""Follows a reply as it streams, and offers each checked beginning of its plan."""

from foreplan.errors import PlanError
from foreplan.plan import Plan
from foreplan.plan.checking import vocabulary_of
from foreplan.plan.replies import find_plan, is_json
from foreplan.plan.script import read_script
from foreplan.plan.source import parse_source
from foreplan.planners.protocol import Brief
from foreplan.planners.task_function import bare_script


class DraftListener:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._text = ""
        self._steps_offered = 0

    def __call__(self, piece: str) -> None:
        self._text += piece
        self._brief.on_text(self._text)
        if "\n" in piece and self._brief.on_draft and (draft := self._draft()):
            self._steps_offered = len(draft.steps)
            self._brief.on_draft(draft)

    def _draft(self) -> Plan | None:
        """The whole statements so far, if they are more than before and have no fault."""
        try:
            script = find_plan(self._text[: self._text.rfind("\n") + 1])
            if script is None or is_json(script):
                return None
            parse_source(script)  # until it parses, stubs and example calls cannot be told apart
        except PlanError:
            return None
        script = bare_script(script, self._brief.checker.known) + "\n"
        reading = read_script(script, vocabulary_of(self._brief.checker), unfinished=True)
        if reading.faults or len(reading.steps) <= self._steps_offered:
            return None
        checked = self._brief.checker.check(Plan(reading.steps, ordered=True))
        return None if checked.faults else checked.plan
