"""Adds long sleeps, signals, time-outs and expiring approvals to the runs of `fault_injection`.

Waits are inserted into the random script, at any depth. The world changes during each of them, so a
call that is moved across a wait gets another result. CPython runs the script first, and notes what
each wait is to return. The run is then sent exactly those signals: early or just in time, once or
twice. So a signal that is lost leaves a fair run stuck, and one that is used twice changes a write.
"""

import ast
import contextlib
import io
import random
import textwrap
from dataclasses import replace
from types import SimpleNamespace

from foreplan.engine import commands, events, waits
from foreplan.plan.spec import WAIT_FOR
from foreplan.runtime.waits import LONG_SLEEP_SECONDS, open_waits, start_wait
from support.fault_injection import FaultyRun, Incident
from support.random_scripts import RESOURCES, SPECS, World

WAIT_CASES = "sleep", "signal", "early signal", "signal sent twice", "read late", "time-out"
WAIT_CASES += "late signal", "expiry", "signal taken again", "time-out taken again"

_SLEEP, _TIMEOUT, _EXPIRY = 3600, 600, 50
_FIRST_VALUE = 1000
_MAX_WAITS = 12
_STATEMENTS = (
    f"time.sleep({_SLEEP})",
    "wait_for('plain')",
    "write_{r}(n=wait_for('plain'))",
    "sent{n} = wait_for('plain')\nread_{r}(n=sent{n})\nwrite_{r}(n=sent{n})",
    f"try:\n    sent{{n}} = wait_for('timed', timeout={_TIMEOUT})\n"
    "except TimeoutError:\n    sent{n} = -1\nwrite_{r}(n=sent{n})",
)


class WaitingRun(FaultyRun):
    """A `FaultyRun` with a clock, whose script waits and whose approvals may expire."""

    def __init__(self, seed):
        self.now = 0.0
        self.asked_at = {}
        self.ended = dict.fromkeys(("plain", "timed", None), 0)
        """How many waits for each signal, and how many sleeps, have ended for the first time."""
        self.sent = []
        super().__init__(seed)
        self.draws = random.Random(f"waits {seed}")
        self.script, self.expected, self.outcomes = _with_waits(self.script, self.draws)

    def _random_specs(self):
        specs = super()._random_specs()
        timeouts = None, _EXPIRY
        return [WAIT_FOR, *(replace(s, approval_timeout=self.rng.choice(timeouts)) for s in specs)]

    def _perform(self, command):
        if isinstance(command, commands.StartTimer):
            task = self.state.tasks[command.step]
            if started := start_wait(self.state, task, self.now, LONG_SLEEP_SECONDS):
                assert self.state.plan, "a draft waits"
                return started
        return super()._perform(command)

    def _advance(self, event):
        receipts = {id(receipt): receipt.task for receipt in self.state.waits.receipts}
        issued = super()._advance(event)
        for receipt in self.state.waits.receipts:
            if id(receipt) not in receipts and receipt.signal:
                self._end_wait(receipt.name)
            elif receipts.get(id(receipt), receipt.task) is not receipt.task:
                self.seen["signal taken again" if receipt.signal else "time-out taken again"] += 1
        return issued

    def _end_wait(self, name):
        assert not (self.is_fair and self.running), "a call is in progress during a wait"
        self.ended[name] += 1
        _change(self.world)

    def feed(self, *arrived):
        super().feed(*arrived)
        for expiry in waits.new_expiries(self.state, self.now):
            super().feed(expiry)
        self._check_deadlines()

    # Actions

    def _possible_actions(self):
        actions = [self._end_first_wait] * 2 * bool(open_waits(self.state))
        if not actions or self._has_other_work():
            actions += super()._possible_actions()
        name = self.draws.choice(["plain", "timed"])
        if self.draws.random() < 0.05 and self._next_is_signal(name):
            return [lambda: self._send(name, "early signal")]
        if any(question.due_at for question in self.questions) and self._injects_fault(0.1):
            return [self._expire]
        return [self._crash] if open_waits(self.state) and self._injects_fault(0.1) else actions

    def _has_other_work(self):
        is_working = self.running or self.timers or self.unvalidated or self.revision_context
        return bool(is_working or self.questions)

    def _answer(self):
        if any(question.number for question in self.questions):
            super()._answer()
        elif self.questions:
            self._raise_limit()

    def _next_is_signal(self, name):
        """Return whether a signal that is sent now goes to a wait that CPython gives one."""
        kept = sum(signal.name == name for signal in self.state.waits.kept)
        coming = self.outcomes[name][self.ended[name] :][: kept + 1]
        return len(coming) > kept and all(coming)

    def _signal(self, name):
        value = _FIRST_VALUE + sum(signal.name == name for signal in self.sent)
        self.sent.append(events.Signalled(-1000 - len(self.sent), name, value, self.now))
        return self.sent[-1]

    def _send(self, name, case):
        self.seen[case] += 1
        signals = [self._signal(name)]
        if self.draws.random() < 0.3:  # as each new driver reads the whole table again
            self.seen["signal sent twice"] += 1
            signals.append(self.draws.choice(self.sent))
        self._submit_with_overdue(*signals)

    def _end_first_wait(self):
        name, due_at = (wait := open_waits(self.state)[0]).signal, wait.due_at
        coming = self.outcomes[name][self.ended[name] :]
        assert coming or not self._is_comparable(), f"{wait.step} waits once more than in Python"
        if name == "plain" or (name and coming[:1] == [True]):
            if due_at is not None and self.draws.random() < 0.5:
                self.seen["read late"] += 1
                signal, self.now = self._signal(name), due_at + 1
                self._submit_with_overdue(signal)
            else:
                self._send(name, "signal")
            return
        early = waits.overdue(self.state, due_at - 1)
        assert not any(isinstance(one, events.WaitExpired) for one in early), "it ends too early"
        self.now = due_at + 1
        is_late = name and coming[:2] in ([False, True], [False]) and not self.state.waits.kept
        self.seen["late signal"] += bool(is_late)
        self._submit_with_overdue(*[self._signal(name)] if is_late else [])

    def _expire(self):
        self.now = max(self.now, min(filter(None, (q.due_at for q in self.questions))))
        self._submit_with_overdue()

    def _submit_with_overdue(self, *signals):
        """Do what a driver does: read the signals, and then decide whatever is overdue."""
        if signals:
            self.submit(*signals)
        while not self.state.is_over and (due := waits.overdue(self.state, self.now)):
            pending = self.state.questions[due[0].question]
            if isinstance(due[0], events.WaitExpired):
                self.seen["time-out" if (name := waits.signal_name(pending)) else "sleep"] += 1
                self._end_wait(name)
            else:
                self.seen["expiry"] += 1
                [question] = (asked for asked in self.questions if asked.number == due[0].question)
                self.undecided.pop(question.step, None)
                self.incidents.append(Incident(self._refuse(question), None))
            self.submit(due[0])
            assert due[0].question not in self.state.questions, "a deadline has no effect"

    # Invariants

    def _check_deadlines(self):
        """A deadline counts from when its question opened, through every restart."""
        for number, pending in self.state.questions.items():
            start = self.asked_at.setdefault(number, self.now)
            if pending.kind == "wait":
                seconds = {"plain": None, "timed": _TIMEOUT, None: _SLEEP}[
                    waits.signal_name(pending)
                ]
            elif pending.kind == "approval":
                seconds = self.state.tools[pending.task.tool].approval_timeout
            else:
                continue
            assert waits.deadline(self.state, number) == (seconds and start + seconds)

    def _check_schedule(self):
        super()._check_schedule()
        tasks = (t for t in self.state.tasks.values() if t.tool == "wait_for" and t.result)
        taken = [(task.args["name"], task.result) for task in tasks]
        kept = [(signal.name, signal.result) for signal in self.state.waits.kept]
        assert len({*taken, *kept}) == len(taken) + len(kept), "a signal is used twice"
        given = [(r.name, r.signal.result) for r in self.state.waits.receipts if r.signal]
        assert sorted([*given, *kept]) == sorted((s.name, s.result) for s in self.sent)

    def _is_comparable(self):
        """A retry may wait again after a time-out, which Python would not."""
        return self.is_fair and not any(r.is_void for r in self.state.waits.receipts)

    def _check_outcome(self):
        if self._is_comparable():
            assert (self.state.returned.result, self.world.writes) == self.expected
            used = [receipt for receipt in self.state.waits.receipts if receipt.signal]
            assert len(used) == sum(self.outcomes["plain"] + self.outcomes["timed"])


def _change(world):
    for resource in RESOURCES:
        world.writes[resource].append(3)


def _with_waits(script, rng):
    """Return the script with waits, its outcome in CPython, and whether each wait gets a signal."""
    while True:
        tree = ast.parse(script)
        bodies = [tree.body] * 3 + [n.body for n in ast.walk(tree) if _takes_waits(n)]
        for number in range(rng.randint(1, 3)):
            body, text = rng.choice(bodies), rng.choice(_STATEMENTS)
            place = rng.randrange(len(body))
            body[place:place] = ast.parse(text.format(n=number, r=rng.choice(RESOURCES))).body
        changed = ast.unparse(tree) + "\n"
        with contextlib.suppress(RuntimeError, ValueError, ArithmeticError):
            return changed, *_in_python(changed, rng)


def _takes_waits(node):
    return isinstance(node, ast.For | ast.While | ast.If | ast.Try | ast.FunctionDef)


def _in_python(script, rng):
    world, outcomes = World(), {"plain": [], "timed": [], None: []}

    def wait_for(name, timeout=None):
        _change(world)
        outcomes[name].append(timeout is None or rng.random() < 0.5)
        if not outcomes[name][-1]:
            raise TimeoutError
        return _FIRST_VALUE + sum(outcomes[name]) - 1

    def expect(condition):
        if not condition:
            raise RuntimeError("unexpected")

    names = {spec.name: lambda n, tool=spec.name: world.call(tool, n) for spec in SPECS}
    clock = SimpleNamespace(sleep=lambda seconds: seconds == _SLEEP and wait_for(None))
    names |= {"expect": expect, "wait_for": wait_for, "time": clock}
    exec("def main():\n" + textwrap.indent(script.replace("import time\n", ""), "    "), names)
    with contextlib.redirect_stdout(io.StringIO()):
        output = names["main"]()
    if sum(map(len, outcomes.values())) > _MAX_WAITS:
        raise RuntimeError("it waits too often")
    return (output, world.writes), outcomes
