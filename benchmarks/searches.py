"""Compare Tree of Thoughts and LATS with a single attempt, on 24 from three numbers."""

import argparse
import asyncio
import random
import statistics
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.resumable import measure, results_file
from benchmarks.tasks import read_lines
from examples.search.game24 import TARGET, make_24, moves
from foreplan import Agent
from foreplan.models import Model

METHODS = ("single", "tot", "lats")
PUZZLES = 20


class Trial(NamedTuple):
    method: str
    numbers: list[int]

    @property
    def id(self) -> str:
        return f"{self.method}: {self.numbers}"


def is_solvable(numbers: list[str]) -> bool:
    return numbers == [str(TARGET)] or any(map(is_solvable, moves(numbers).values()))


async def attempt(trial: Trial, model: Model) -> dict[str, Any]:
    agent = Agent([make_24], model, store=":memory:")
    run = await agent.execute("return make_24(numbers, method)", inputs=trial._asdict())
    return {
        "id": trial.id,
        "right": run.output is not None,
        "calls": run.usage.model_calls,
        "tokens": run.usage.input_tokens + run.usage.output_tokens,
        "tree": "".join(map(str, run.trees)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="this many that are not reported")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default under benchmarks/results")
    args = parser.parse_args()

    triples = map(list, combinations_with_replacement(range(1, 14), 3))
    puzzles = [numbers for numbers in triples if is_solvable(list(map(str, numbers)))]
    random.Random(0).shuffle(puzzles)
    chosen = puzzles[PUZZLES:][: args.tuning] if args.tuning else puzzles[:PUZZLES]
    trials = [Trial(method, numbers) for numbers in chosen for method in METHODS]
    file = results_file(args.results, "searches")
    model = chosen_model(args)
    asyncio.run(measure(trials, partial(attempt, model=model), file, args.at_once))

    results = {result["id"]: result for result in read_lines(file)}
    print(f"{'':8}puzzles  solved  calls  tokens")
    for method in METHODS:
        rows = [results[trial.id] for trial in trials if trial.method == method]
        calls, tokens = (
            statistics.fmean(row[name] for row in rows) for name in ("calls", "tokens")
        )
        solved = sum(row["right"] for row in rows)
        print(f"{method:8}{len(rows):7}  {solved:6}  {calls:5.1f}  {tokens:6.0f}")


if __name__ == "__main__":
    main()
