"""The guarantees hold under random failures, pauses and crashes. `make simulate` tries 20,000."""

import math
from collections import Counter

import pytest
from support.fault_injection import FaultyRun
from support.random_undo import UNDO_CASES
from support.random_waits import WAIT_CASES, WaitingRun

_RARE_SEEDS = (
    *(199, 614),  # equal reads before and after a write, in a plan that a revision replays
    *(896, 958, 1276),  # a replayed read that precedes a write that the revision has kept
    314,  # a failed idempotent call that a revision moves into a block that had no write
    *(682, 1358),  # an approved read that a revision aborts and restates
    6981,  # a failed idempotent call that a second revision moves into an older block
    6418,  # a retry of a block that failed on a read's result
    6939,  # an approved write that is to be made again, and that a revision restates
    8855,  # a replayed write that gets ahead of an equal, earlier one
    14103,  # the approval of a read, and the repeat of an equal one that failed
    886,  # a renamed loop whose write equals one that the plan keeps
    1907,  # a caught failure that a later write rests on
    13476,  # a caught failure and a read that led to a write that acted and then failed
    2061,  # remaining work with no return, after an early return
)
"""These reach their cases only if each call is asked about in its turn."""
_RARE_BATCH_SEEDS = (
    *(2287, 2481),  # a decision on an offer that an earlier one has withdrawn
    19942,  # an edit that awaits its approval, of a call that is no longer held
)
_RARE_WAIT_SEEDS = (
    207,  # a caught failure before a wait, in a block that a revision replays
    543,  # an idempotent write that acted and failed, and whose repeat an approver edits
)
_COMMON = "crash", "error", "timeout", "transient", "approval", "unknown", "review", "limit"
_COMMON += "revision", "escalation", "completed"
_RISKY = "block", "revised block", "acted and failed", "held", "kept key", "edit"
_CARRIED_OVER = "inherited key", "inherited approval"
_BATCHED = "offer", "batch", "skip", "crash in a batch", "exempt", "loop at limit"
_BATCHED += ("kept in memory",)
_SEEDS_PER_TEST = 1000


def pytest_generate_tests(metafunc):
    """Split a long simulation into tests, so that it uses every core and survives a failure."""
    count = metafunc.config.getoption("plans")
    parts = math.ceil(count / _SEEDS_PER_TEST)
    seeds = sorted({*range(count), *_RARE_SEEDS, *_RARE_BATCH_SEEDS})
    size = math.ceil(len(seeds) / parts)
    metafunc.parametrize("seeds", [seeds[n * size : (n + 1) * size] for n in range(parts)])


@pytest.mark.timeout(3600)
def test_the_guarantees_hold_for_random_plans(seeds):
    seen = _simulate(seeds, lambda seed: FaultyRun(seed, has_batches=seed not in _RARE_SEEDS))
    assert all(seen[kind] for kind in (*_COMMON, *_RISKY, *_CARRIED_OVER, *_BATCHED))
    assert all(seen[kind] for kind in UNDO_CASES)


@pytest.mark.timeout(3600)
def test_the_guarantees_hold_with_timers_signals_and_expiring_approvals(seeds):
    seen = _simulate([*seeds[: len(seeds) // 4], *_RARE_WAIT_SEEDS], WaitingRun)
    assert all(seen[kind] for kind in WAIT_CASES)


def _simulate(seeds, new_run):
    """Run each seed, and return how often each case occurred."""
    seen, errors = Counter(), []
    for seed in seeds:
        run = new_run(seed)
        try:
            seen += run.run()
        except Exception as error:
            error.add_note(f"seed {seed}:\n{run.script}")
            errors.append(error)
    if errors:
        raise ExceptionGroup("some seeds failed", errors)
    return seen
