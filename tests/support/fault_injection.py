"""Runs one random script with injected failures, pauses and crashes, and checks the guarantees.

In a fair run, each revision keeps the script's meaning and people tell the truth, so the run must
end exactly as CPython would end it. In an unfair run, people and revisions do anything, and any
write may act and then fail. In both, a person may decide on several rows of a batch at once, and
the run may crash after it has read only some of those decisions.

The checks keep their own records of approvals, failed writes and keys, and do not ask the engine.
"""

import contextlib
import io
import random
import re
from collections import Counter
from dataclasses import dataclass, replace

from foreplan import PlanError, Recovery
from foreplan.engine import Approval, Cause, Settlement, commands, events
from foreplan.engine.limits import allowed_revisions
from foreplan.engine.recovery import UNSTARTABLE, sources_of
from foreplan.plan import Effect
from foreplan.plan.script import write_script
from foreplan.plan.steps import CallStep, has_blocks
from foreplan.runtime.tool_calls import idempotency_key
from foreplan.runtime.tool_errors import serialize_exception
from support.python_scripts import PythonWriter
from support.random_scripts import SPECS, ScriptWriter, World, run_top_to_bottom
from support.random_undo import Ledger
from support.simulation import Simulation

MAX_ACTIONS = 2000
MAX_EVENTS = 100_000
MAX_LINES = 30
MAX_GUIDANCES = 8
MAX_RETRIES = 15
MAX_FAULTS = 12
MAX_EDIT = 5
"""A validator lowers any higher number that an approver types."""


@dataclass
class Incident:
    """A write that acted and then failed, or a call that a person rejected."""

    call: tuple
    key: str | None
    steps_before: tuple | None = None
    """The steps of the plan that the next revision replaced, once there has been one."""
    was_retried: bool = False


class FaultyRun(Simulation):
    """A simulated run in which a seed chooses the script, the settings and every action.

    Without `has_batches`, no later call can be predicted, so each is asked about in its turn.
    """

    def __init__(self, seed, has_batches=True):
        self.has_batches = has_batches
        self.rng = rng = random.Random(seed)
        self.is_fair = rng.random() < 0.6
        self.stresses_carry_over = seed % 3 == 0
        """Whether revisions often drop a call whose key or approval its successor must inherit."""
        self.script = _short_script(rng)
        self.world = World()
        self.ledger = Ledger(seed)
        self.seen = Counter()
        self.faults = self.events = 0
        self.by_key = {}
        """What the world remembers of idempotent calls, by their idempotency keys."""
        self.keys = set()
        self.retry_keys = {}
        """In a fair run, the key of each failed idempotent call that has yet to be made again."""
        self.finished = set()
        self.read_after = {}
        """How many writes to its resource had started before each finished read."""
        self.approvals = []
        """The step and the call of each approval that has not been used."""
        self.offered = set()
        """The steps that were approved before their turn."""
        self.unmade = set()
        """The steps that have ended without their approved call, and may be asked about again."""
        self.refused = set()
        """Each call that a person has skipped or rejected, with the generation at that time."""
        self.exempt = []
        """The arguments of each call that its tool's predicate has let pass."""
        self.undecided = {}
        """The last approval question about each step, until someone decides on it."""
        self.approved_in = {}
        """The generation in which each step was last approved."""
        self.open_calls = {}
        """The approval of each running read, and of each write that is to be made again."""
        self.approved_attempts = {}
        self.unvalidated = []
        self.incidents = []
        self.committed = Counter()
        self.in_doubt = {}
        """The result of each interrupted write, or `None` if it did not happen."""
        self.calls = set()
        self.reusers = set()
        self.admitted_earlier = set()
        self.guidances = 0
        approval = [Approval.MARKED] * (0 if self.stresses_carry_over else 3) + [Approval.WRITES]
        super().__init__(
            self._random_specs(),
            recovery=Recovery(),
            approval=rng.choice(approval),
            review=rng.random() < 0.1,
            concurrency=rng.choice([1, 2, 32]),
            tool_concurrency=rng.choice([{}, {"read_x": 1, "read_y": 2}]),
            steps=rng.choice([None, None, 3]),
            revisions=rng.choice([None, 1, 20]),
        )

    def run(self):
        """Take random actions until the run is over, and return how often each case occurred."""
        for _ in range(MAX_ACTIONS):
            self.ledger.draw(self)
            if self.state.is_over:
                self._check_ending()
                return self.seen
            self.rng.choice(self._possible_actions())()
            self._check_schedule()
            self._forget_unmade_offers()
            self._note_moved_approvals()
            self._check_questions()
            self.reusers |= {
                t for t in self.state.tasks.values() if t.reuse.source not in (None, t.id)
            }
        raise AssertionError("the run does not end")

    def _random_specs(self):
        specs, idempotent_share = [], 0.7 if self.stresses_carry_over else 0.3
        for spec in SPECS:
            if spec.effect is Effect.WRITE and self.rng.random() < idempotent_share:
                spec = replace(spec, effect=Effect.IDEMPOTENT)
            spec = replace(spec, approve=self.rng.random() < 0.15)
            if self.has_batches and spec.effect is not Effect.READ and self.rng.random() < 0.3:
                spec = replace(spec, approve=True, has_predicate=self.rng.random() < 0.3)
            specs += [spec, replace(spec, name=f"other_{spec.name}")]
        return specs

    def _possible_actions(self):
        if self.state.status == "waiting":
            return [self._answer] if self.state.questions else [self._raise_limit]
        is_planning = self.state.plan is None and self.state.proposal is None
        actions = [self._finish_call] * 4 * bool(self.running)
        actions += [self._fire_timer] * bool(self.timers)
        actions += [self._finish_validation] * 4 * bool(self.unvalidated)
        actions += [self._answer] * bool(self.state.questions)
        actions += [self._revise] * bool(self.revision_context)
        actions += [self._write_plan] * is_planning
        assert actions, "the run is stuck"
        if self.stresses_carry_over and self.state.questions:
            # An approval stays unused if it is given while a revision is being written.
            if self.revision_context:
                actions += [self._answer] * 8
            elif self.running:
                actions = [self._finish_call]
        return [self._crash] if self._injects_fault(0.04) else actions

    def _injects_fault(self, chance):
        injects = self.faults < MAX_FAULTS and self.rng.random() < chance
        self.faults += injects
        return injects

    # Actions of the tools, the planner and the people

    def _write_plan(self):
        lines = self.script.splitlines(keepends=True)
        ends = [
            n for n, line in enumerate(lines) if n and not line.startswith((" ", "else", "exc"))
        ]
        if self.rng.random() < 0.3 and not self.state.settings.review and not self.state.tasks:
            self.draft("".join(lines[: self.rng.choice(ends)]))
        else:
            self.accept(self.script)

    def _finish_call(self):
        task = self.state.tasks[self.rng.choice(sorted(self.running))]
        self.open_calls.pop(task.id, None)
        may_be_caught = "try:" in self.script if task.issued else task.node.step.tries
        is_caught = self.is_fair and may_be_caught  # a further failure would change the path
        is_likely = task.node.commits or (self.stresses_carry_over and self.state.questions)
        chance = 0.35 if is_likely else 0.15
        if (
            task.tool != "expect"
            and not (is_caught and task.failures)
            and self._injects_fault(chance)
        ):
            causes = [Cause.TRANSIENT, Cause.TIMEOUT] + [Cause.ERROR] * 2 * (not is_caught)
            cause = self.rng.choice(causes)
            self.seen[cause] += 1
            if cause is Cause.TIMEOUT:
                self._lose_answer(task)
            elif cause is Cause.ERROR:
                self._act_before_failing(task)
            self.fail(task.id, f"error {self.rng.randrange(3)}", cause)
        elif (result := self._perform_call(task)) is None:
            cause = Cause.UNEXPECTED if task.tool == "expect" else Cause.ERROR
            self.fail(task.id, "shaken", cause, raised=serialize_exception(RuntimeError("shaken")))
        else:
            self.in_doubt.pop(task.id, None)
            self.finished.add(_call(task))
            self.read_after[_call(task)] = task.writes_seen
            self._note_commit(task)
            self.ledger.note_outcome(task, result)
            self.complete(task.id, result)

    def _act_before_failing(self, task):
        """Perhaps let a write act. A fair run can recover only with an idempotency key."""
        is_idempotent = self.state.tools[task.tool].effect is Effect.IDEMPOTENT
        if is_idempotent and self.is_fair:
            self.retry_keys[task.tool, task.args["n"]] = _key(task)
        may_act = task.node.commits and (is_idempotent or not self.is_fair)
        if may_act and self.rng.random() < 0.7 and self._perform_call(task) is not None:
            self.seen["acted and failed"] += 1
            self.incidents.append(Incident(_call(task), _key(task)))

    def _note_commit(self, task):
        if task.node.commits:
            self.committed[task.tool, task.args["n"]] += 1
            resource = task.tool[-1]
            self.retry_keys = {c: key for c, key in self.retry_keys.items() if c[0][-1] != resource}
            self.incidents = [one for one in self.incidents if one.key != _key(task)]

    def validate(self, task, question):
        self.unvalidated.append((task, question))

    def stays_loaded(self):
        stays = self.has_batches and self.rng.random() < 0.6
        self.seen["kept in memory"] += stays
        return stays

    def _finish_validation(self):
        """The tool has a default that differs each time, and a validator that changes edits."""
        task, question = self.unvalidated.pop(self.rng.randrange(len(self.unvalidated)))
        edits = {name: min(value, MAX_EDIT) for name, value in (task.approval.edits or {}).items()}
        args = task.args | {"nonce": len(self.history)} | edits
        is_exempt = self.state.tools[task.tool].has_predicate and args["n"] in range(0, 99, 2)
        self.exempt += [args] * is_exempt
        self.feed(events.CallValidated(task.id, question, args, is_exempt=is_exempt))

    def _perform(self, command):
        if isinstance(command, commands.Predict) and not self.has_batches:
            return events.CallsPredicted(command.step, ())
        if isinstance(command, commands.Count) and not self.has_batches:
            return events.CallsCounted(command.step, 0)
        return super()._perform(command)

    def _advance(self, event):
        self.events += 1
        assert self.events < MAX_EVENTS, "the engine is in an endless loop"
        return super()._advance(event)

    def _forget_work(self):
        super()._forget_work()
        self.unvalidated = []

    def _perform_call(self, task):
        if task.tool == "expect":
            return bool(task.args["condition"]) or None
        is_idempotent = self.state.tools[task.tool].effect is Effect.IDEMPOTENT
        if is_idempotent and _key(task) in self.by_key:
            return self.by_key[_key(task)]
        try:
            result = self.world.call(task.tool, (task.approval.shown or task.args)["n"])
        except (RuntimeError, TypeError):
            return None
        self.by_key[_key(task)] = result
        self.ledger.note_effect(task)
        return result

    def _lose_answer(self, task):
        if task.node.commits and self.in_doubt.get(task.id) is None:
            self.in_doubt[task.id] = self._perform_call(task) if self.rng.random() < 0.5 else None

    def _fire_timer(self):
        timer = self.timers.pop(self.rng.randrange(len(self.timers)))
        self.feed(events.RetryDue(timer.step, timer.attempt))

    def _crash(self):
        self.seen["crash"] += 1
        assert _snapshot(self.replayed()) == _snapshot(self.state), (
            "the replay differs from the live state"
        )
        asked = self.questions
        interrupted = [self.state.tasks[step] for step in self.running]
        for task in interrupted:
            self._lose_answer(task)
        self.restart()
        still_open = list(map(_essentials, self.questions))
        assert all(_essentials(one) in still_open for one in asked), "a question was lost"
        for task in interrupted:
            if self.state.tools[task.tool].effect is Effect.WRITE:
                assert self.status(task.id) == "unknown"

    def _raise_limit(self):
        self.seen["limit"] += 1
        if "is too low" in self.state.reason:
            self.seen["loop at limit"] += 1
        else:
            assert len(self.calls) == self.state.settings.limits.steps, self.state.reason
        self.restart(
            replace(self.state.settings.limits, steps=self.state.settings.limits.steps * 2)
        )

    def _answer(self):
        question = self.rng.choice([asked for asked in self.questions if asked.number])
        step, is_cooperative = question.step, self.is_fair or self.rng.random() < 0.9
        self.seen[question.kind] += 1
        self.undecided.pop(step, None)
        match question.kind:
            case "review" if is_cooperative:
                self.submit(events.PlanApproved(question.number, question.plan, ()))
            case "approval" if self.has_batches and self.rng.random() < 0.6:
                self._decide_batch(question)
            case "approval" if not self._injects_fault(0.15):
                self.submit(self._approval(question, is_cooperative))
            case "approval":
                self.incidents.append(Incident(self._refuse(question), None))
                self.submit(events.Rejected(question.number))
            case "unknown":
                self._settle(question, is_cooperative)
            case "escalation" if not self.is_fair and self.seen["retry"] >= MAX_RETRIES:
                self.submit(events.Rejected(question.number))  # its plan may never be able to end
            case "escalation" if self.guidances > MAX_GUIDANCES or self.rng.random() < 0.2:
                self.seen["retry"] += 1
                for incident in self.incidents:
                    incident.was_retried = True
                self._forget_unusable_reads()
                self.restart(retry=True)
            case "escalation" if is_cooperative:
                self.guidances += 1
                self.submit(events.Answered(question.number, "Try once more."))
            case _:
                self.submit(events.Rejected(question.number))

    def _forget_unusable_reads(self):
        """A retry repeats the reads whose results a step failed on, and any that equal them."""
        for task in (task for task in self.state.repair.failures if task.cause in UNSTARTABLE):
            if task.block and any(call.may_have_written for call in task.block.calls):
                used = task.block.calls_since_last_write()
            else:
                used = sources_of(self.state, task)
            stale = {_call(call)[1:] for call in used if not call.node.commits}
            self.finished = {call for call in self.finished if call[1:] not in stale}

    def _decide_batch(self, first):
        """Approve, edit and skip several rows in any order, and perhaps crash between two."""
        others = [q for q in self.questions if q.kind == "approval" and q != first]
        rows = [first, *self.rng.sample(others, self.rng.randint(0, len(others)))]
        decisions = []
        for row in rows:
            self.undecided.pop(row.step, None)
            if not self.is_fair and self.rng.random() < 0.25:
                self.seen["skip"] += 1
                self._refuse(row)
                decisions.append(events.Skipped(row.number))
            else:
                decisions.append(self._approval(row, self.is_fair or self.rng.random() < 0.9))
        self.seen["batch"] += len(rows) > 1
        read = self.rng.randrange(len(rows)) if self._injects_fault(0.3) else 0
        if read:
            self.seen["crash in a batch"] += 1
            self.submit(*decisions[:read])
            if self.state.is_over:
                return
            self._crash()
        if not self.state.is_over:
            self.submit(*decisions[read:])

    def _refuse(self, question):
        call = _call(self.state.questions[question.number].task)
        self.refused.add((call, self.state.generation))
        return call

    def _forget_unmade_offers(self):
        """A step that ends without the call that was offered for it has no use for a decision."""
        for step in [*self.offered, *self.undecided]:
            outer = [step[: found.start()] for found in re.finditer(r"\[|$", step)]
            tasks = filter(None, map(self.state.tasks.get, outer))
            if any(task.is_settled and not (task.id == step and task.attempt) for task in tasks):
                self.undecided.pop(step, None)
                self.unmade.add(step)

    def _note_moved_approvals(self):
        """After a revision, the first of several equal offers takes an approval of any of them."""
        for offer in self.state.offers.by_id.values():
            if offer.approval.is_granted:
                given = (step for step, _, args in self.approvals if args == offer.approval.shown)
                self.unmade |= set(given) - {offer.id}

    def _approval(self, question, as_shown):
        asked = question.step, question.tool, question.args["n"]
        unused = [(step, tool, args["n"]) for step, tool, args in self.approvals]
        assert asked not in unused or asked[0] in self.unmade, f"{asked} has lost its approval"
        if self.state.questions[question.number].task.is_offer:
            self.seen["offer"] += 1
            self.offered.add(question.step)
        args = question.args if as_shown else question.args | {"n": self.rng.randrange(9)}
        self.seen["held"] += bool(question.reasons)
        self.seen["edit"] += args != question.args
        if args == question.args or args["n"] <= MAX_EDIT:
            self.approvals.append((question.step, question.tool, args))
            self.approved_in[question.step] = self.state.generation
        return events.Approved(question.number, args)

    def _settle(self, question, is_truthful):
        result = self.in_doubt.pop(question.step, None)
        outcome = Settlement.AGAIN if result is None else Settlement.HAPPENED
        outcome = outcome if is_truthful else Settlement.SKIP
        self.ledger.note_outcome(self.state.tasks[question.step], result, outcome)
        if outcome is not Settlement.AGAIN:
            self.finished.add(_call(self.state.tasks[question.step]))
            self._note_commit(self.state.tasks[question.step])
        elif shown := (task := self.state.tasks[question.step]).approval.shown:
            self.open_calls[task.id] = task.id, task.tool, shown
        self.submit(events.Settled(question.number, outcome, result))

    def _revise(self):
        plan = self.revision_context.progress.plan
        failed = {failure.plan_step for failure in self.revision_context.failures}
        steps = [step for step in plan.steps if step.id in failed]
        texts = [write_script(plan.steps, plan.output)]
        texts += [self.script] * (len(self.state.versions) == 1)
        if (
            has_blocks(plan.steps)
            and not self.revision_context.progress.committed
            - self.revision_context.progress.finished
        ):
            # Other variable names give each step another id, and each block other code.
            texts += [re.sub(r"\b(xs|ys|a|b|item\d+)\b", r"\1_new", texts[-1])]
        may_switch = not (self.is_fair and any(incident.key for incident in self.incidents))
        if steps and may_switch and all(isinstance(s, CallStep) and not s.tries for s in steps):
            others = [replace(step, tool=_other_tool(step.tool), when=None) for step in steps]
            texts += [write_script(others, None)] * 2
        if not self.is_fair:
            texts += [self.script, _short_script(self.rng), "return 0"]
            texts += [_mutated(texts[0], self.rng) for _ in range(3)]
        unguarded = [incident for incident in self.incidents if incident.steps_before is None]
        for incident in unguarded:
            incident.steps_before = plan.steps
        tasks = self.state.tasks.values()
        admitted = {_identity(task) for task in tasks if task.status in ("waiting", "ready")}
        try:
            self.revise(self.rng.choice(texts))
            self.admitted_earlier |= admitted
            self.seen["revision"] += 1
            self.seen["revised block"] += has_blocks(steps)
        except PlanError as error:
            for incident in unguarded:
                incident.steps_before = None
            self.revision_context = None
            self.feed(events.RevisionFailed(str(error), model_answered=True))

    # Invariants

    def on_start(self, task):
        state, spec = self.state, self.state.tools[task.tool]
        assert state.plan or not (state.settings.review or spec.approve or task.node.commits), (
            "unchecked"
        )
        # A result that went to a step of another name is that step's from then on.
        reusers = [*state.tasks.values(), *(() if task.node.commits else self.reusers)]
        was_passed_on = any(reuser.reuse.source == task.id for reuser in reusers)
        # A replayed plan reads again what a write, even one that failed, may have changed.
        is_stale = self.read_after.get(_call(task)) != state.writes_to(task.tool)
        is_replayed = any(has_blocks(revision.plan.steps) for revision in state.versions)
        may_repeat = was_passed_on or (is_replayed and is_stale and not task.node.commits)
        assert _call(task) not in self.finished or may_repeat, f"{task.id} is repeated"
        assert spec.effect is not Effect.WRITE or task.id not in self.in_doubt, (
            "a write in doubt is repeated"
        )
        is_refused = (_call(task), state.generation) in self.refused
        assert not is_refused or task.approval.is_granted, f"{task.id} was skipped or rejected"
        is_exempt = task.approval.shown in self.exempt and not task.approval.is_granted
        self.seen["exempt"] += is_exempt
        if is_exempt or not self._use_approval(task):
            is_marked = (spec.approve and not is_exempt) or (
                state.settings.approval is Approval.WRITES and task.node.commits
            )
            assert not is_marked, f"{task.id} runs without approval"
            self._check_unapproved(task)
        if task.node.commits:
            self._check_past_is_accounted_for(task)
            self._check_key(task)
            self.seen["kept key"] += _key(task) in self.keys and "running" not in task.history
            self.keys.add(_key(task))
        if task.status == "ready" and "running" not in task.history:
            self.calls.add((task.id, len(self.started)))
        assert state.settings.limits.steps is None or len(self.calls) <= state.settings.limits.steps

    def _check_key(self, task):
        """Writes to a resource are serial, so the next equal call restates the failed one."""
        if key := self.retry_keys.get((task.tool, task.args["n"])):
            assert _key(task) == key, f"{task.id} has lost its idempotency key"
            self.seen["inherited key"] += 1

    def _use_approval(self, task):
        """An approval covers one call, with its retries, and exactly the arguments shown."""
        if task.approval.shown is None:
            return False
        if "running" not in task.history:
            self._return_aborted_approvals()
            fitting = [one for one in self.approvals if one[1:] == (task.tool, task.approval.shown)]
            assert fitting, f"{task.id} runs with arguments that nobody approved"
            self.approvals.remove(fitting[0])
            if not task.node.commits:
                self.open_calls[task.id] = fitting[0]
            approved_in = self.approved_in[fitting[0][0]]
            self.seen["inherited approval"] += approved_in < task.outermost.created_in
            self.approved_attempts[task.id] = task.approval.shown
        assert self.approved_attempts[task.id] == task.approval.shown
        return True

    def _return_aborted_approvals(self):
        for step in list(self.open_calls):
            task = self.state.tasks.get(step)
            if task is None or task.is_withdrawn or "running" not in task.history:
                self.approvals.append(self.open_calls.pop(step))
                if self.has_batches:  # an offer may take it, and then it looks like a repeat
                    self.unmade.add(step)

    def _check_unapproved(self, task):
        """After an incident, only the writes that no revision has written need no approval."""
        if not task.node.commits or self.state.settings.review:
            return
        is_idempotent = self.state.tools[task.tool].effect is Effect.IDEMPOTENT
        for incident in self.incidents:
            is_harmless = is_idempotent and incident.key and _key(task) in self.keys
            if incident.steps_before is not None and not is_harmless:
                is_own = task.outermost.node.step in incident.steps_before
                assert is_own, f"{task.id} routes around {incident.call}"
                assert _call(task) != incident.call or incident.was_retried, (
                    f"{task.id} is repeated"
                )

    def _check_past_is_accounted_for(self, task):
        """A plan with blocks makes no new write until it has reached every committed one."""
        if _identity(task) in self.admitted_earlier:  # a revision has kept it, so it is not new
            return
        if all(has_blocks(revision.plan.steps) for revision in self.state.versions):
            tasks = self.state.tasks.values()
            reached = Counter((t.tool, t.args["n"]) for t in tasks if t.is_committed)
            assert reached >= self.committed, "a revised block has left out a committed write"

    def _check_questions(self):
        """A person may be deciding on a question, so it keeps its number while its call stays."""
        for question in map(_essentials, self.questions if self.state.questions else ()):
            if question.kind == "approval":
                earlier = self.undecided.get(question.step, question)
                old, new = ((q.tool, q.args["n"], q.reasons) for q in (earlier, question))
                assert old != new or earlier == question, f"{question.step} is asked about twice"
                self.undecided[question.step] = question

    def _check_schedule(self):
        state, limits = self.state, self.state.settings.limits
        busy = Counter(state.tasks[step].tool for step in self.running)
        assert busy.total() <= limits.concurrency
        assert all(busy[tool] <= most for tool, most in limits.tool_concurrency.items())
        assert len(state.versions) - 1 <= allowed_revisions(limits) + self.guidances
        if state.is_over or state.plan is None:
            return
        for task in state.tasks.values():
            is_postponed = task in state.reuse.deferred or task in state.reuse.restatements
            if task.status == "pending" and not is_postponed:
                earlier = (state.tasks[name] for name in task.node.waits_for)
                assert not all(other.is_settled for other in earlier), (
                    f"{task.id} waits for nothing"
                )
            elif task.status == "ready":
                assert (
                    busy.total() == limits.concurrency
                    or busy[task.tool] == limits.tool_concurrency.get(task.tool)
                    or len(self.calls) == limits.steps
                    or state.queue.overruns.get(task.outermost)
                    or (
                        task.node.commits
                        and (state.repair.is_revising or state.repair.has_unstartable_step)
                    )
                ), f"{task.id} is held for no reason"

    def _check_ending(self):
        state = self.state
        self.seen[state.status] += 1
        assert _snapshot(self.replayed()) == _snapshot(state), (
            "the replay differs from the live state"
        )
        self.seen["block"] += any(has_blocks(revision.plan.steps) for revision in state.versions)
        if state.status == "completed":
            assert state.returned and all(task.is_settled for task in state.tasks.values())
        if self.is_fair:
            assert state.status == "completed", state.reason
            self._check_outcome()

    def _check_outcome(self):
        assert (self.state.returned.result, self.world.writes) == _in_python(self.script)


def _short_script(rng):
    """Return a script that CPython can run. Half use the whole language, and so have blocks."""
    is_python = rng.random() < 0.5
    while True:
        script = (PythonWriter(rng) if is_python else ScriptWriter(rng)).script()
        with contextlib.suppress(RuntimeError, ValueError, ArithmeticError):
            if script.count("\n") <= MAX_LINES and _in_python(script):
                return script


def _in_python(script):
    with contextlib.redirect_stdout(io.StringIO()):
        return run_top_to_bottom(script)


def _mutated(script, rng):
    """Change one write's argument or tool, or make the write twice."""
    if not (sites := list(re.finditer(r"\b(write_[xy])\(n=", script))):
        return script
    site = rng.choice(sites)
    change = rng.choice([r"\1(n=100 + ", r"other_\1(n=", r"\1(n=7) * 0 + \1(n="])
    return script[: site.start()] + site.expand(change) + script[site.end() :]


def _essentials(question):
    """Leave out what may change while a question is open.

    Its sources follow the plan and its progress. An escalation's text gains a warning about each
    write that a crash interrupts, and a limit's has the latest count of the steps that are needed.
    """
    text = "" if question.kind in ("escalation", "limit") else question.text
    return replace(question, text=text, sources={})


def _key(task):
    return idempotency_key("run", task)


def _call(task):
    return task.id, task.tool, task.args.get("n", task.args.get("condition"))


def _identity(task):
    return task.id, task.outermost.created_in


def _other_tool(name):
    return name.removeprefix("other_") if name.startswith("other_") else f"other_{name}"


def _snapshot(state):
    tasks = {
        task.id: (task.history, task.args, task.result, task.error) for task in state.tasks.values()
    }
    return tasks, list(state.questions), state.plan
