"""A script that runs concurrently has the output and writes of a sequential run in CPython."""

import random

from support.random_scripts import SPECS, ScriptWriter, World, run_top_to_bottom
from support.simulation import Simulation, each_seed

from foreplan import Plan
from foreplan.engine import replay
from foreplan.store.blobs import BlobReader
from foreplan.store.codec import decode, encode

SCRIPTS_PER_SEED = 30


def run_in_random_order(text, rng, drafts=()):
    world = World()
    simulation = Simulation(SPECS, concurrency=rng.choice([1, 2, 32]))

    def finish_one():
        step = rng.choice(sorted(simulation.running))
        task = simulation.state.tasks[step]
        try:
            if task.node.step.tool == "expect":
                result = task.args["condition"] or 1 / 0
            else:
                result = world.call(task.node.step.tool, **task.args)
        except (RuntimeError, ZeroDivisionError):
            simulation.fail(step)
        else:
            simulation.complete(step, result)

    for draft in drafts:
        simulation.draft(draft)
        while simulation.running and rng.random() < 0.7:
            finish_one()
        assert not any(world.writes.values())
    simulation.accept(text)
    while simulation.running:
        finish_one()
    assert simulation.state.status == "completed", simulation.state.reason
    return simulation, (simulation.state.returned.result, world.writes)


def scripts(rng):
    for _ in range(SCRIPTS_PER_SEED):
        script = ScriptWriter(rng).script()
        yield script, run_top_to_bottom(script)


@each_seed(0, 10)
def test_any_completion_order_has_the_same_output_and_writes(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        for _ in range(2):
            assert run_in_random_order(script, rng)[1] == expected, script


@each_seed(10, 13)
def test_starting_while_the_script_streams_changes_nothing(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        lines = script.splitlines(keepends=True)
        ends = [
            n for n, line in enumerate(lines) if n and not line.startswith((" ", "else", "exc"))
        ]
        drafts = ["".join(lines[:end]) for end in sorted(rng.sample(ends, 3))]
        assert run_in_random_order(script, rng, drafts)[1] == expected, script


@each_seed(13, 16)
def test_a_script_keeps_its_meaning_as_json_and_back(seed):
    rng = random.Random(seed)
    for script, expected in scripts(rng):
        as_json = Plan.parse(script).to_json()
        assert Plan.parse(as_json) == Plan.parse(script), script
        assert run_in_random_order(as_json, rng)[1] == expected, script
        assert run_in_random_order(Plan.parse(as_json).to_script(), rng)[1] == expected, script


def test_a_plan_that_is_written_out_and_restated_has_the_same_steps():
    script = """
        for item in range(3):
            n = read_x(item)
            write_x(n)
        kept = [read_y(read_x(i)) for i in range(3) if i]
    """
    plan = Plan.from_dict(Plan.parse(script).to_dict())
    assert Plan.parse(plan.to_script()) == plan


def test_stored_events_replay_to_the_same_state():
    def view(state):
        return {task.id: (task.history, task.result, task.error) for task in state.tasks.values()}

    rng = random.Random(16)
    for script, _ in scripts(rng):
        simulation, _ = run_in_random_order(script, rng)
        stored = (encode(event) for event in simulation.history)
        replayed = replay(decode(row.kind, row.data, BlobReader(row.blobs.get)) for row in stored)
        assert view(replayed) == view(simulation.state), script
