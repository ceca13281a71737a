"""Random Python has CPython's output, log and writes, also across restarts and revisions."""

import contextlib
import io
import random
import re

from support.python_scripts import PythonWriter
from support.random_scripts import SPECS, World, run_top_to_bottom
from support.simulation import Simulation, each_seed

from foreplan import Plan, PlanError, Recovery
from foreplan.engine import events
from foreplan.plan.steps import has_blocks
from foreplan.runtime.run_builder import printed_log
from foreplan.runtime.tool_errors import serialize_exception


def in_cpython(script):
    with contextlib.redirect_stdout(io.StringIO()) as log:
        output, writes = run_top_to_bottom(script)
    return output, writes, log.getvalue()


def scripts(rng, count=25, **options):
    """Yield scripts that CPython runs without an error, each with its result."""
    for _ in range(count):
        script = PythonWriter(rng, **options).script()
        with contextlib.suppress(RuntimeError, ValueError, ArithmeticError):
            yield script, in_cpython(script)


class RandomRun(Simulation):
    """A simulated run whose calls complete in random order."""

    def __init__(self, script, rng, **options):
        super().__init__(SPECS, concurrency=rng.choice([1, 2, 32]), **options)
        self.rng, self.world = rng, World()
        self.accept(script)

    @property
    def approvals(self):
        """The open approval questions. A revision's writes have them once a write has failed."""
        return [question for question in self.questions if question.kind == "approval"]

    def step(self):
        if asked := self.approvals:
            self.submit(events.Approved(asked[0].number, asked[0].args))
            return
        if self.timers:
            timer = self.timers.pop()
            self.feed(events.RetryDue(timer.step, timer.attempt))
            return
        task = self.state.tasks[self.rng.choice(sorted(self.running))]
        try:
            self.complete(task.id, self.world.call(task.tool, **task.args))
        except RuntimeError as error:
            self.fail(task.id, raised=serialize_exception(error))

    def finish(self, restarts=0.0):
        while self.running or self.timers or self.approvals:
            is_writing = any(self.state.tasks[step].node.commits for step in self.running)
            if not is_writing and self.rng.random() < restarts:
                self.restart()
            else:
                self.step()
        assert self.state.status == "completed", self.state.reason
        return self.state.returned.result, self.world.writes, printed_log(self.state)

    def fail_one_call(self):
        """Run for a while, and then fail a call. Return whether a revision is now wanted."""
        for _ in range(self.rng.randrange(12)):
            if self.running or self.timers:
                self.step()
        if self.running:
            self.fail(self.rng.choice(sorted(self.running)))
        while not self.revision_context and (self.running or self.timers):
            self.step()
        while self.revision_context and self.running:  # as they would while a model writes
            self.step()
        return self.revision_context is not None


@each_seed(0, 8)
def test_any_completion_order_matches_cpython(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        assert RandomRun(script, rng).finish() == expected, script


@each_seed(8, 12)
def test_restarts_change_nothing(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        assert RandomRun(script, rng).finish(restarts=0.3) == expected, script


@each_seed(12, 15)
def test_the_json_form_and_the_script_written_from_it_mean_the_same(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        as_json = Plan.parse(script).to_json()
        assert Plan.parse(as_json) == Plan.parse(script), script
        assert RandomRun(as_json, rng).finish() == expected, script
        written = Plan.parse(as_json).to_script()
        assert RandomRun(written, rng).finish() == expected, (script, written)


@each_seed(15, 19)
def test_a_revision_that_restates_the_script_repeats_no_write(seed):
    rng, revised = random.Random(seed), 0
    for script, expected in scripts(rng, catches=False):
        run = RandomRun(script, rng, recovery=Recovery())
        if run.fail_one_call() and has_blocks(run.state.plan.steps):
            # Other variable names give each step another id, and each block other code.
            renamed = re.sub(r"\b(xs|ys|a|b|item\d+)\b", r"\1_new", script)
            is_in_progress = (
                run.revision_context.progress.committed - run.revision_context.progress.finished
            )
            run.revise(script if is_in_progress else rng.choice([script, renamed]))
            revised += 1
        elif run.revision_context:
            run.revise(script)
        assert run.finish(restarts=0.1) == expected, script
    assert revised


def test_a_revision_with_other_arguments_is_refused_or_accounts_for_each_write():
    rng, verdicts = random.Random(19), set()
    for script, _ in scripts(rng, 100, catches=False):
        run = RandomRun(script, rng, recovery=Recovery())
        if not (run.fail_one_call() and has_blocks(run.state.plan.steps)):
            continue
        site = rng.choice(list(re.finditer(r"_[xy]\(n=", script)))
        changed = f"{script[: site.end()]}100 + {script[site.end() :]}"
        before = {resource: list(log) for resource, log in run.world.writes.items()}
        try:
            run.revise(changed)
        except PlanError:
            verdicts.add("refused")
            continue
        while (run.running or run.timers or run.approvals) and not run.revision_context:
            run.step()
        verdicts.add("accepted")
        if run.world.writes != before:
            calls = [t for t in run.state.tasks.values() if t.is_committed]
            made = sorted((task.tool[-1], task.args["n"]) for task in calls)
            assert made == sorted((r, n) for r, log in run.world.writes.items() for n in log), (
                changed
            )
    assert verdicts == {"refused", "accepted"}
