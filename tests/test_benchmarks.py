"""The benchmarks do the work that they claim, and count it correctly. Nothing here is timed."""

import json
from dataclasses import replace

import pytest

from benchmarks import bfcl, nestful
from benchmarks.latency import baselines, graphs, planned
from benchmarks.latency.graphs import Call, Graph
from benchmarks.latency.model import ModelSpeed
from benchmarks.speed import compute, large_results, workloads
from benchmarks.speed.many_runs import many_runs
from benchmarks.speed.runtimes import ASYNC, BLOCKING, FOREPLAN, FUNCTIONAL_API, STATE_GRAPH
from benchmarks.speed.trials import trial
from benchmarks.speed.workloads import Shape, Step, Workload
from benchmarks.tasks import Task
from foreplan.plan import Plan, ToolSpec

DIAMOND = Workload(
    Shape.GRAPH,
    (Step((), 0.001, "a"), Step((0,), 0.004, "b"), Step((0,), 0, "c"), Step((1, 2), 0.002, "d")),
)
# Its slow calls are in different batches, but not on one path.
TASK = Graph(
    "Compare them",
    [
        Call("find", {"name": "a"}, (), 1, seconds=1),
        Call("find", {"name": "b"}, (), 2, seconds=5),
        Call("rate", {}, (0,), 3, seconds=4),
    ],
    "b is ahead",
)


@pytest.mark.parametrize("runtime", [*ASYNC, *BLOCKING], ids=lambda runtime: runtime.address)
@pytest.mark.parametrize("workload", [workloads.storage(3), DIAMOND], ids=["chain", "graph"])
async def test_each_runtime_makes_each_step_once_and_after_its_needs(
    runtime, workload, tmp_path, monkeypatch
):
    ended, perform = [], Workload.perform

    def end(self, index: int) -> str:
        assert set(self.steps[index].needs) <= set(ended)
        ended.append(index)
        return self.steps[index].result

    async def noting(self, index: int) -> str:
        await perform(self, index)
        return end(self, index)

    noting.__name__ = "perform"
    monkeypatch.setattr(Workload, "perform", noting)
    monkeypatch.setattr(Workload, "perform_sync", end)
    await trial(runtime, workload, tmp_path)
    assert sorted(ended) == list(range(len(workload.steps)))


@pytest.mark.parametrize("runtime", [compute.FOREPLAN, compute.SMOLAGENTS])
async def test_a_computation_is_timed_only_if_it_returns_cpythons_result(
    runtime, tmp_path, monkeypatch
):
    await compute.seconds(runtime, 20, tmp_path / "runs.db")

    async def other(data, store):
        return None

    monkeypatch.setattr(compute, "_on_cpython", other)
    with pytest.raises(RuntimeError, match="did not return"):
        await compute.seconds(runtime, 20, tmp_path / "runs.db")


@pytest.mark.parametrize(
    ("script", "is_right"),
    [
        ("return geo.area(2), geo.area(side=3)", True),
        (
            "t = 0\nfor side in [3, 2]:\n    t += geo.area(side)['value']\nreturn t",
            True,
        ),
        ("return geo.area(2) + 9", False),
        ("return [geo.area(side) for side in (2, 3, 4)]", False),
        ("return geo.area(geo.area(2))", False),
    ],
)
def test_a_bfcl_plan_is_scored_on_the_calls_that_it_makes(script, is_right):
    spec = ToolSpec("geo.area", parameters={"type": "object", "properties": {"side": {}}})
    task = Task("a", "parallel", "", [spec], [{"geo.area": {"side": [side]}} for side in (2, 3)])
    assert bfcl.is_right(Plan.parse(script), task) is is_right


@pytest.mark.parametrize(
    ("place", "is_right"),
    [("hit.id", True), ("str(hit.id)", True), ("hit.name", False), ("str(hit)", False)],
)
def test_a_nestful_plan_is_scored_on_its_references_however_they_are_written(place, is_right):
    calls = [
        {"label": "var1", "name": "find", "arguments": {"query": "Oslo"}},
        {"label": "var2", "name": "book", "arguments": {"place": "$var1.hits[0].id$"}},
    ]
    script = f"city = 'Oslo'\nhit = find(query=city)['hits'][0]\nreturn book(place={place})"
    assert nestful.is_right(Plan.parse(script), Task("a", "", "", [], calls)) is is_right


async def test_a_trial_with_wrong_results_returns_no_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(Workload, "results", ["other"])
    [ours] = [runtime for runtime in ASYNC if runtime.name == FOREPLAN]
    with pytest.raises(RuntimeError, match="did not return"):
        await trial(ours, workloads.chain(1), tmp_path)


def test_the_critical_path_is_the_slowest_way_through():
    assert DIAMOND.critical_seconds == pytest.approx(0.007)


@pytest.mark.parametrize("runtime", [FOREPLAN, STATE_GRAPH, FUNCTIONAL_API])
async def test_only_the_concurrent_runs_that_complete_are_counted(runtime, tmp_path, monkeypatch):
    assert (await many_runs(runtime, 3, tmp_path / "runs.db"))[0] == 3
    monkeypatch.setattr("benchmarks.speed.many_runs._CALLS_SUMMED", 4)
    assert (await many_runs(runtime, 3, tmp_path / "runs.db"))[0] == 0


@pytest.mark.parametrize("runtime", [FOREPLAN, FUNCTIONAL_API])
@pytest.mark.parametrize("measure", [large_results.loop_seconds, large_results.added_megabytes])
async def test_a_large_result_is_measured_only_if_every_row_is_used(
    runtime, measure, tmp_path, monkeypatch
):
    await measure(runtime, 4, tmp_path / "runs.db")

    async def fetch(count: int) -> list[dict]:
        return []

    monkeypatch.setattr(large_results, "fetch", fetch)
    with pytest.raises(RuntimeError, match="did not"):
        await measure(runtime, 4, tmp_path / "runs.db")


def test_a_split_question_stands_for_its_look_ups(tmp_path):
    def node(name, needs=(), parts=()):
        asked = {"id": name, "question": name, "answer": name}
        return asked | {"depends_on": needs, "decomposition": parts}

    nodes = [node("a"), node("split", ["a"], [node("b"), node("c", ["b"])]), node("d", ["split"])]
    record = {"id": "1", "question": "?", "answers": ["d"], "decomposition": nodes}
    (tmp_path / "fanoutqa").mkdir()
    (tmp_path / "fanoutqa/questions.jsonl").write_text(json.dumps(record))
    [graph] = graphs.fanoutqa(tmp_path)
    needs = {call.result: call.needs for call in graph.calls}
    assert needs == {"a": (), "b": (0,), "c": (0, 1), "d": (1, 2)}
    assert graphs.fanoutqa(tmp_path) == [graph]  # the delays too


@pytest.mark.parametrize(
    ("method", "model_calls", "tool_seconds"),
    [
        (baselines.one_call_loop, 4, 10),
        (baselines.parallel_loop, 3, 9),
        (baselines.plan_then_batches, 2, 9),
    ],
)
def test_a_baseline_waits_for_its_model_and_its_batches(method, model_calls, tool_seconds):
    cost = method(TASK, ModelSpeed(first_token_seconds=100, tokens_a_second=10))
    assert cost.model_calls == model_calls
    assert cost.seconds == pytest.approx(100 * model_calls + cost.output_tokens / 10 + tool_seconds)


@pytest.mark.parametrize(
    ("method", "model_calls"), [(planned.answering, 2), (planned.returning, 1)]
)
async def test_foreplan_runs_the_gold_graph(method, model_calls, tmp_path):
    quick = replace(TASK, calls=[replace(call, seconds=0) for call in TASK.calls])
    cost = await method(quick, ModelSpeed(0, float("inf")), tmp_path / "runs.db")
    assert cost.model_calls == model_calls
    assert "s2 = rate(after=[s0])" in planned.script_of(quick)


async def test_a_gold_graph_that_is_sent_back_costs_one_more_model_call(tmp_path):
    paged = Graph("List the books", [Call("books", {"page": 1}, (), "done", 0)], "Two.")
    cost = await planned.answering(paged, ModelSpeed(0, float("inf")), tmp_path / "runs.db")
    assert cost.model_calls == 3
