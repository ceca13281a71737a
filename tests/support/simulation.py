"""Drives the engine by hand: no event loop, and the test picks which call finishes next."""

from collections import deque

from foreplan import Limits
from foreplan.engine import RunState, advance, commands, events
from foreplan.plan import Checker
from foreplan.runtime.evaluation import evaluate_step


class Simulation:
    def __init__(self, specs, inputs=None, **limits):
        self.specs = tuple(specs)
        self.checker = Checker(specs, inputs)
        self.state = RunState()
        self.history = []
        self.running = {}
        self.timers = []
        self.started = []
        self.feed(events.RunStarted(None, inputs or {}, Limits(**limits), needs_plan=False))

    def accept(self, text):
        self.feed(events.PlanAccepted(self.checker.check_text(text).passed(), self.specs))
        return self

    def draft(self, text):
        self.feed(events.PlanDrafted(self.checker.check_text(text).passed(), self.specs))
        return self

    def complete(self, step, result=None):
        self.feed(events.StepCompleted(step, self.running.pop(step), result))

    def fail(self, step, error="broken", cause=events.Cause.ERROR):
        self.feed(events.StepFailed(step, self.running.pop(step), error, cause))

    def status(self, step):
        return self.state.tasks[step].status

    def feed(self, event):
        pending = deque(self._advance(event))
        while pending:
            if answer := self._perform(pending.popleft()):
                pending += self._advance(answer)

    def _advance(self, event):
        self.history.append(event)
        return advance(self.state, event)

    def _perform(self, command):
        match command:
            case commands.Evaluate(step) if self.state.tasks[step] in self.state.evaluating:
                return evaluate_step(self.state, self.state.tasks[step], 8192)
            case commands.Call(step, attempt):
                self.running[step] = attempt
                self.started.append(step)
                return events.StepStarted(step, attempt)
            case commands.Abort(step):
                del self.running[step]
            case commands.StartTimer():
                self.timers.append(command)
            case commands.End(status, reason):
                return events.RunEnded(status, reason)
        return None
