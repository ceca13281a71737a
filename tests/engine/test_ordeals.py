"""The promises hold through random faults, pauses and crashes. `make simulate` tries 10,000."""

from collections import Counter

from support.ordeal import Ordeal

_MET = "crash", "error", "timeout", "transient", "approval", "unknown", "review", "limit"


def test_random_plans_keep_the_promises(pytestconfig):
    seen = Counter()
    for seed in range(pytestconfig.getoption("plans")):
        ordeal = Ordeal(seed)
        try:
            seen += ordeal.run()
        except Exception as error:
            error.add_note(f"seed {seed}:\n{ordeal.script}")
            raise
    print(dict(sorted((str(kind), count) for kind, count in seen.items())))
    assert all(seen[kind] for kind in (*_MET, "revision", "escalation", "completed"))
