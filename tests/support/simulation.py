"""A driver for tests, with no event loop: the test chooses what happens next."""

import weakref
from collections import deque

import pytest

from foreplan import Limits, PlanError, Recovery
from foreplan.engine import Approval, Cause, RunState, advance, commands, events, replay
from foreplan.engine.offers import find_validating
from foreplan.engine.policy import RULES
from foreplan.engine.snapshots import build_revision_context
from foreplan.plan import Checker
from foreplan.plan.steps import has_blocks
from foreplan.planners.revision.amendments import read_amendment
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.planning import check_revision
from foreplan.runtime.predictions import count_calls, predict_calls
from foreplan.runtime.questions import open_questions
from foreplan.store.blobs import BlobReader
from foreplan.store.codec import decode, encode


def each_seed(start, stop):
    """Run a test once for each seed. The later half of them is left to `make simulate`."""
    middle = (start + stop + 1) // 2
    later = [pytest.param(seed, marks=pytest.mark.sweep) for seed in range(middle, stop)]
    return pytest.mark.parametrize("seed", [*range(start, middle), *later])


class Simulation:
    """One run of the engine. Calls stay in `running` until the test completes or fails them."""

    def __init__(
        self, specs, inputs=None, recovery=None, approval=Approval.MARKED, review=False, **limits
    ):
        self.specs = tuple(specs)
        self.checker = Checker(specs, inputs)
        self.state = RunState()
        self.history = []
        self.started = []
        self._stored = []
        self._evaluator = Evaluator({}, 8192)
        weakref.finalize(self, self._evaluator.close)
        self._forget_work()
        policy = recovery or Recovery.off(), approval, review
        self.feed(
            events.RunStarted(None, inputs or {}, Limits(**limits), False, *policy, rules=RULES)
        )

    def accept(self, text):
        """Check a script, and make it the run's first plan."""
        self.feed(events.PlanAccepted(self.checker.check_text(text).passed(), self.specs))
        return self

    def draft(self, text):
        """Check the beginning of a script, and pass it in as a draft."""
        self.feed(events.PlanDrafted(self.checker.check_text(text).passed(), self.specs))
        return self

    def revise(self, text):
        """Answer the pending request for a revision with this reply."""
        plan = read_amendment(text, self.revision_context.progress, self.checker).plan
        is_replayed = has_blocks([*self.state.plan.steps, *plan.steps])
        if is_replayed and (diagnostics := check_revision(self.history, plan, self.specs, 8192)):
            raise PlanError(diagnostics)
        self.revision_context = None
        self.feed(events.PlanRevised(plan, self.specs))

    def complete(self, step, result=None):
        """Complete a running call."""
        self.feed(events.StepCompleted(step, self.running.pop(step), result))

    def fail(self, step, error="broken", cause=Cause.ERROR, retry_after=None, raised=None):
        """Fail a running call."""
        attempt = self.running.pop(step)
        self.feed(events.StepFailed(step, attempt, error, cause, retry_after, raised=raised))

    def decide(self, kind, step, *details):
        """Submit a decision of this class on the step's open question."""
        (number,) = [question.number for question in self.questions if question.step == step]
        self.submit(kind(number, *details))

    def submit(self, *decisions):
        """Submit decisions, resuming the run if it has stopped."""
        if self.state.status == "running":
            self.feed(*decisions)
        elif self.state.is_idle and self.stays_loaded():
            self.feed(events.RunResumed(self.state.settings.limits), *decisions)
        else:
            self.restart(decisions=decisions)

    def restart(self, limits=None, retry=False, decisions=()):
        """Lose everything but the stored events, and resume the run."""
        self.state = self.replayed()
        self._evaluator.close()
        self._forget_work()
        self.feed(
            events.RunResumed(limits or self.state.settings.limits, retry=retry),
            *decisions,
        )

    def replayed(self):
        """Return the state that a replay of the stored events produces."""
        self._stored += map(_stored_and_loaded, self.history[len(self._stored) :])
        return replay(self._stored)

    def status(self, step):
        """Return a step's status."""
        return self.state.tasks[step].status

    @property
    def questions(self):
        return open_questions(self.state)

    def feed(self, *arrived):
        """Pass events to the engine, and answer the commands that a driver answers at once."""
        for event in arrived:
            self._ending = None
            pending = deque(self._advance(event))
            while pending:
                if answer := self._perform(pending.popleft()):
                    pending += self._advance(answer)
        if self._ending:
            if not self._ending.is_idle:
                self._evaluator.close()
            self._forget_work()
            self._advance(self._ending)
        if (
            self.state.repair.is_revising
            and self.state.is_planner_busy
            and not self.revision_context
        ):
            self.revision_context = build_revision_context(self.state)

    def _forget_work(self):
        self.running = {}
        self.timers = []
        self.revision_context = None
        """Set while the run waits for a revision."""

    def _advance(self, event):
        if not isinstance(event, events.UNSTORED):
            self.history.append(event)
        return advance(self.state, event)

    def _perform(self, command):
        state, evaluator = self.state, self._evaluator
        match command:
            case commands.Evaluate(step) if state.tasks[step] in state.active.evaluating:
                return evaluator.evaluate(state, state.tasks[step])
            case commands.Precheck(step) if state.tasks[step] in state.active.prechecking:
                return evaluator.precheck(state, state.tasks[step])
            case commands.Predict(step) if state.tasks.get(step) in state.active.predicting:
                return predict_calls(evaluator, state, state.tasks[step])
            case commands.Count(step) if state.tasks.get(step) in state.active.predicting:
                return count_calls(evaluator, state, state.tasks[step])
            case commands.Validate(step, number) if task := find_validating(state, step, number):
                return self.validate(task, number)
            case commands.Call(step, attempt):
                self.running[step] = attempt
                self.started.append(step)
                self.on_start(state.tasks[step])
                return events.StepStarted(step, attempt)
            case commands.Abort(step, attempt) if self.running.get(step) == attempt:
                del self.running[step]
            case commands.Refuse(step, attempt, reason) if (
                state.tasks[step] in state.reuse.deferred
            ):
                return events.StepFailed(step, attempt, reason, Cause.REFUSED)
            case commands.StartTimer():
                self.timers.append(command)
            case commands.Revise(steps):
                return events.RevisionStarted(list(steps))
            case commands.StopRecovering(steps, reason):
                return events.RecoveryExhausted(list(steps), reason)
            case commands.Diagnose():
                return events.Diagnosed(None)
            case commands.End(status, reason, is_idle=is_idle):
                self._ending = events.RunEnded(status, reason, is_idle=is_idle)
        return None

    def validate(self, task, question):
        """Answer a `Validate` command. A subclass can return `None`, and answer later."""
        return events.CallValidated(task.id, question, task.args | (task.approval.edits or {}))

    def stays_loaded(self):
        """Return whether an idle run resumes from memory, with its blocks still suspended."""
        return False

    def on_start(self, task):
        """Do nothing. A subclass can check each call here before it is made."""


def _stored_and_loaded(event):
    row = encode(event)
    return decode(row.kind, row.data, BlobReader(row.blobs.get))
