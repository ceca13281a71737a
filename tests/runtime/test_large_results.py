"""A step that only refers to a large value does not copy, hash or store it again."""

import hashlib
import random
import sys
import time
from contextlib import closing
from datetime import date
from decimal import Decimal
from typing import Any

import pytest

from foreplan import Agent, tool
from foreplan.engine.events import StepCompleted
from foreplan.plan.interpreter import BoundExceeded, SharedValues, bounds, export_value
from foreplan.plan.values.serialization import TAG, dump_value
from foreplan.plan.values.types import Row, parse_text
from foreplan.store import Journal
from foreplan.store.blobs import BlobReader, BlobWriter
from foreplan.store.codec import decode, encode
from foreplan.store.search import find_in_run


@tool(effect="read")
async def fetch(n: int) -> dict[str, Any]:
    return {
        "rows": [{"id": i, "name": f"customer {i:040}"} for i in range(n)],
        "prices": [(i, Decimal(i)) for i in range(n)],
        "text": "x" * 100 * n,
    }


@tool(effect="read")
async def look(x: Any) -> int:
    return 1


def stored_characters(store):
    with closing(Journal(store)) as journal:
        rows = journal.store.rows("SELECT data FROM events UNION ALL SELECT json FROM blobs")
    return sum(len(text) for (text,) in rows)


@pytest.mark.parametrize(
    "value",
    ["rows", "page['prices']", "page.text", "{'all': rows, 'own': row}", "(row, [page, given])"],
)
async def test_a_loop_that_refers_to_a_large_value_does_linear_work(monkeypatch, value):
    script = (
        "page = fetch(n)\nrows = page['rows']\n"
        f"for row in rows:\n    table = {value}\n    look(row['id'] + len(table))"
    )
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data: hashed.append(len(data)) or sha256(data))

    async def work(n):
        agent, calls = Agent([fetch, look], store=f"{n}.db"), []
        hashed.clear()
        sys.setprofile(lambda *_: calls.append(None))
        try:
            run = await agent.execute(script, inputs={"n": n, "given": list(range(10 * n))})
            loaded = agent.load(run.id)
        finally:
            sys.setprofile(None)
        assert (run.counts["completed"], loaded) == (2 * n + 3, run)
        return len(calls), sum(hashed), stored_characters(f"{n}.db")

    await work(1)  # for the imports
    for small, large in zip(await work(40), await work(120), strict=True):
        assert large < 4 * small  # for three times the rows


async def test_a_tool_or_the_caller_that_changes_a_shared_value_changes_only_its_copy():
    def spoil(table: Any) -> int:
        table[0].clear()
        return len(table)

    agent = Agent([spoil])
    script = "grid = [[0] * 999 for _ in range(n)]\ntable = grid\nspoil(table)\nreturn grid"
    run = await agent.execute(script, inputs={"n": 2})
    for output in run.output, agent.load(run.id).output:
        output[1][0] = 1
        assert output == [[0] * 999, [1] + [0] * 998]


async def test_a_large_part_is_found_by_a_search_and_kept_by_a_prune():
    agent, script = Agent([fetch, look]), "page = fetch(50)\nlook([page] * 30)\nreturn page"
    old, cutoff = await agent.execute(script), time.time()
    new = await agent.execute(script)
    with closing(Journal()) as journal:
        assert find_in_run(journal, new.id, f"{49:040}")
        assert journal.prune(cutoff) == [old.id]
        assert agent.load(new.id) == new
        journal.prune(time.time() + 1)
        assert journal.store.rows("SELECT * FROM blobs") == []


def random_value(draw, earlier, depth=0):
    leaves = [None, 1, 2**70, 0.5, float("inf"), "a", "é" * 3000, b"\xff" * 3000, Decimal("1.0")]
    leaves += [date.min, {TAG: ["Blob", "0" * 64, False]}, {1, "b" * 3000}, list(range(400))]
    leaves += [parse_text(str(list(range(900)))), *earlier]
    if depth == 3 or draw.random() < 0.3:
        return draw.choice(leaves)
    parts = [random_value(draw, earlier, depth + 1) for _ in range(draw.randrange(4))]
    named = {str(index): part for index, part in enumerate(parts)}
    return draw.choice([parts, tuple(parts), named, Row(named), dict(enumerate(parts))])


@pytest.mark.parametrize("seed", range(10))
def test_values_with_shared_parts_are_exported_and_stored_exactly(seed):
    draw, values, blobs = random.Random(seed), [], {}
    shared, writer, reader = SharedValues(), BlobWriter(), BlobReader(blobs.__getitem__)
    for _ in range(8):
        values.append(value := random_value(draw, values[-3:]))
        assert export_value(value, shared) is value
        quick, full = bounds.measure(value, shared), bounds.measure(value)
        assert (quick.items, quick.depth) == (full.items, full.depth)
        row = encode(StepCompleted("a", 1, value), writer)
        blobs |= row.blobs
        assert dump_value(decode(row.kind, row.data, reader).result) == dump_value(value)


@pytest.mark.parametrize("grow", [lambda value: [value] * 9, lambda value: [[value, *range(70)]]])
def test_shared_parts_count_towards_the_bounds(grow):
    shared, value = SharedValues(), list(range(100))
    with pytest.raises(BoundExceeded):
        for _ in range(bounds.MAX_NESTING):
            value = export_value(grow(value), shared)
