"""Undoes a simulated run, at its end and at a random moment, with failures and crashes of its own.

The undone run is only read, and the draws have their own generator, so a seed's run is the same
with or without them. `Ledger` is told what the world and the people do, and never asks the engine.
"""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from foreplan import Limits, Recovery
from foreplan.engine import Approval, Cause, RunState, Settlement, events
from foreplan.engine.undo import undo_output
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import compensation_name
from foreplan.runtime.tool_calls import idempotency_key
from foreplan.runtime.undo import UndoPlanner, undo_specs
from foreplan.store.journal import Entry
from support.simulation import Simulation

UNDO_CASES = "undone", "undo midway", "undo crash", "undo doubt", "undo retry", "not undone"
UNDO_CASES += "compensation failed", "compensation approved"

_MAX_ACTIONS = 2000
_MAX_FAULTS = 6
_PARAMETERS = {"type": "object", "properties": {"result": {"type": "integer"}}}


class Ledger:
    """What the writes of a run have really done."""

    def __init__(self, seed):
        self.rng = random.Random(f"undo {seed}")
        self.completed = []
        """The tool and the result of each write that has returned, in order."""
        self.settled = []
        """The same for each write that a person has said happened."""
        self.skipped = []
        self.unanswered = []
        """The tool and key of each effect for which no result and no settlement has come."""
        self._is_midway_due = True

    def note_effect(self, task):
        """Record that a call has reached the world."""
        if task.node.commits:
            self.unanswered.append((task.tool, idempotency_key("run", task)))

    def note_outcome(self, task, result, settlement=None):
        """Record that a call has returned, or has been settled."""
        if not task.node.commits:
            return
        if (effect := (task.tool, idempotency_key("run", task))) in self.unanswered:
            self.unanswered.remove(effect)
        if settlement is Settlement.SKIP:
            self.skipped.append(task.tool)
        elif settlement is not Settlement.AGAIN:
            (self.settled if settlement else self.completed).append((task.tool, result))

    def draw(self, run):
        """Undo a run that is over, and perhaps one that is not, as if its process had died."""
        has_written = self.completed or self.settled or self.skipped or self.unanswered
        is_midway = self._is_midway_due and has_written and self.rng.random() < 0.15
        if run.state.is_over or is_midway:
            self._is_midway_due = False
            run.seen["undo midway"] += not run.state.is_over
            _Undo(self, run).run()


class _Undo(Simulation):
    """One undo. People tell the truth about it, but may skip anything."""

    def __init__(self, ledger, run):
        self.ledger, self.undone, self.rng, self.seen = ledger, run, ledger.rng, run.seen
        self.faults = 0
        self.made = {}
        """The tool and the result of each compensation that has acted, by step, in order."""
        self.keys = {}
        self.unsettled = set()
        """The compensations that must not start again until a person says so."""
        self.approved = set()
        self.happened = []
        """The tool and the result of each write in doubt that has turned out to have happened."""
        self.left_out = Counter()
        self.compensations = self._random_compensations(run.specs)
        specs = undo_specs(run.specs, self.compensations)
        super().__init__(specs.values())
        self.state, self.history = RunState(), []
        planner = UndoPlanner(self.compensations, specs, Limits(), Recovery(), Approval.MARKED)
        self.feed(
            *planner.initial_events([Entry(n, "run", 0, e) for n, e in enumerate(run.history)])
        )

    def run(self):
        """Take random actions until the undo has completed, and check what it has done."""
        for _ in range(_MAX_ACTIONS):
            if self.state.status == "completed":
                return self._check_ending()
            if self.state.is_over:
                self.seen["undo retry"] += 1
                self.restart(retry=True)
                continue
            actions = [self._finish_call] * bool(self.running) + [self._wake] * bool(self.timers)
            actions += [self._answer] * bool(self.state.questions)
            assert actions, "the undo is stuck"
            self._crash() if self._injects_fault(0.1) else self.rng.choice(actions)()
        raise AssertionError("the undo does not end")

    def _random_compensations(self, specs):
        found = {}
        for write in specs:
            if write.effect is not Effect.READ and self.rng.random() < 0.8:
                spec = ToolSpec(compensation_name(write.name), parameters=_PARAMETERS)
                effect = self.rng.choice([Effect.WRITE, Effect.WRITE, Effect.IDEMPOTENT])
                spec = replace(spec, effect=effect, approve=self.rng.random() < 0.2)
                found[spec.name] = SimpleNamespace(spec=spec)
        return found

    def _injects_fault(self, chance):
        injects = self.faults < _MAX_FAULTS and self.rng.random() < chance
        self.faults += injects
        return injects

    # Actions

    def _finish_call(self):
        [step] = self.running
        cause = self.rng.choice([Cause.TRANSIENT, Cause.TIMEOUT, Cause.ERROR])
        if not self._injects_fault(0.25):
            self._act(step)
            self.complete(step)
        elif cause is Cause.TRANSIENT:
            self.fail(step, cause=cause)
        else:
            self.seen["compensation failed"] += 1
            self._interrupt(step)
            self.fail(step, cause=cause)

    def _act(self, step):
        task = self.state.tasks[step]
        assert step not in self.made or self._is_idempotent(step), f"{step} is repeated"
        self.made[step] = _call(task)

    def _interrupt(self, step):
        if self.rng.random() < 0.5:
            self._act(step)
        if not self._is_idempotent(step):
            self.unsettled.add(step)

    def _is_idempotent(self, step):
        return self.compensations[self.state.tasks[step].tool].spec.effect is Effect.IDEMPOTENT

    def _wake(self):
        timer = self.timers.pop()
        self.feed(events.RetryDue(timer.step, timer.attempt))

    def _crash(self):
        self.seen["undo crash"] += 1
        for step in self.running:
            self._interrupt(step)
        self.restart()

    def _answer(self):
        question = self.rng.choice(self.questions)
        step, number = question.step, question.number
        if question.kind == "unknown" and not question.tool:
            self._settle_write(question)
        elif question.kind == "approval" and self._injects_fault(0.15):
            self.submit(events.Rejected(number))
        elif step not in self.made and self.rng.random() < 0.1:
            self.left_out[question.tool.removesuffix(".undo"), question.args["result"]] += 1
            is_approval = question.kind == "approval"
            self.submit(
                events.Skipped(number) if is_approval else events.Settled(number, Settlement.SKIP)
            )
        elif question.kind == "approval":
            self.seen["compensation approved"] += 1
            self.approved.add(step)
            self.submit(events.Approved(number, question.args))
        else:
            self.unsettled.discard(step)
            outcome = Settlement.HAPPENED if step in self.made else Settlement.AGAIN
            self.submit(events.Settled(number, outcome))

    def _settle_write(self, question):
        self.seen["undo doubt"] += 1
        step = self.state.tasks[question.step].args["step"]
        result = self.undone.in_doubt.get(step)
        if result is None and step in self.undone.running and self.rng.random() < 0.5:
            result = 1000
        if result is not None:
            self.happened.append((self.undone.state.tasks[step].tool, result))
        outcome = Settlement.AGAIN if result is None else Settlement.HAPPENED
        self.submit(events.Settled(question.number, outcome, result))

    # Invariants

    def on_start(self, task):
        assert task.tool in self.compensations, f"the undo calls {task.tool}"
        assert list(self.running) == [task.id], "compensations run at once"
        assert all(q.kind != "unknown" for q in self.questions), "an unknown write is not settled"
        assert task.id not in self.unsettled, f"{task.id} is repeated while in doubt"
        assert task.id in self.approved or not self.compensations[task.tool].spec.approve
        key = idempotency_key("undo-run", task)
        assert self.keys.setdefault(task.id, key) == key, f"{task.id} has lost its key"

    def _check_ending(self):
        ledger, output = self.ledger, undo_output(self.replayed())
        committed = [*ledger.completed, *ledger.settled, *self.happened]
        due = [call for call in committed if compensation_name(call[0]) in self.compensations]
        assert Counter(self.made.values()) + self.left_out == Counter(due), "not once for each"
        assert len(set(self.keys.values())) == len(self.keys), "compensations share a key"
        assert len(output["undone"]) == len(self.made)

        unordered = {*ledger.settled, *self.happened}  # nobody knows just when these happened
        latest_first = reversed(ledger.completed)
        assert all(call in latest_first for call in self.made.values() if call not in unordered), (
            "the compensations are out of order"
        )

        named = Counter(write["tool"] for write in output["not_undone"])
        left = Counter(tool for tool, _ in committed) + Counter(ledger.skipped)
        left -= Counter(tool for tool, _ in self.made.values())
        asked = Counter(write.tool for write in self.state.undo.writes if write.doubt)
        left += Counter(tool for tool, _ in ledger.unanswered) - asked
        assert named >= left, "a write is left in place, and not named"
        self.seen["undone"] += len(self.made)
        self.seen["not undone"] += named.total()


def _call(compensation):
    return compensation.tool.removesuffix(".undo"), compensation.args["result"]
