"""Random plans are tried before one is accepted, under random failures and crashes."""

import random
from collections import Counter

import pytest
from support.fault_injection import FaultyRun, _mutated, _short_script

from foreplan import PlanError
from foreplan.engine import events
from foreplan.engine.trials import is_idle
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.trials import build_trial
from foreplan.store.codec import Record


class TriedRun(FaultyRun):
    """A run whose planner first tries its script, variants of it, and unrelated scripts."""

    def __init__(self, seed):
        super().__init__(seed)
        rng = random.Random(-seed)
        others = [self.script, _mutated(self.script, rng), f"zero = 0\n{self.script}"]
        others.append(_short_script(rng))
        self.untried = (
            [] if self.state.settings.review else rng.choices(others, k=rng.randint(1, 3))
        )
        self.prediction = None

    def _write_plan(self):
        if self.state.trial.plan and not is_idle(self.state) and self.rng.random() < 0.9:
            return
        if self.state.trial.plan:
            self._report()
        if not self.untried:
            self.accept(self.script)
            return
        try:
            plan = self.checker.check_text(self.untried.pop()).passed()
        except PlanError:
            return
        self.feed(events.TrialStarted(plan, self.specs, "key"))

    def _report(self):
        with Evaluator({}, 8192) as evaluator:
            trial = build_trial([Record(0, event) for event in self.history], evaluator, None)
        self.seen[f"trial: {trial.stop}"] += 1
        is_own = self.state.trial.plan == self.checker.check_text(self.script).plan
        self.prediction = trial if is_own and not trial.failure else None

    def on_start(self, task):
        if not self.state.plan:
            assert not self.state.questions, "a trial has asked a person"
        super().on_start(task)

    def _check_ending(self):
        super()._check_ending()
        trial = self.prediction
        if trial and trial.stop == "finished" and self.is_fair and len(self.state.versions) == 1:
            made = [(t.tool, t.args) for t in self.state.tasks.values() if t.is_committed]
            assert sorted(map(str, made)) == sorted(str((w.tool, w.args)) for w in trial.writes)
            assert not trial.has_output or trial.output == self.state.returned.result
            self.seen["predicted"] += 1


@pytest.mark.timeout(600)
def test_runs_that_begin_with_trials_keep_the_guarantees(pytestconfig):
    seen = Counter()
    for seed in range(pytestconfig.getoption("plans") // 2):
        run = TriedRun(seed)
        try:
            seen += run.run()
        except Exception as error:
            error.add_note(f"seed {seed}:\n{run.script}")
            raise
    stops = "finished", "failed", "needs a result", "read after write"
    assert all(seen[kind] for kind in ("predicted", "crash", *(f"trial: {s}" for s in stops))), seen
