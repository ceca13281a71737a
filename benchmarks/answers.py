"""Compare the answering methods, as `foreplan eval` does, with several questions in flight."""

import argparse
import asyncio
from pathlib import Path

from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.resumable import results_file
from foreplan.cli.commands.eval import ComparisonOptions, comparison_table, print_result
from foreplan.evals.comparison import compare
from foreplan.qa.answerer import METHODS

SETS = {
    "documents": (["hotpotqa", "2wikimultihopqa", "musique"], 20, list(METHODS)),
    "closed-book": (["bamboogle"], 30, [method for method in METHODS if method != "retrieve"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each data set")
    parser.add_argument("--method", action="append", help="by default all")
    parser.add_argument("--tuning", metavar="A:B", help="a range of the questions not reported")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default under benchmarks/results")
    args = parser.parse_args()

    names, size, methods = SETS[args.set]
    start, stop = map(int, args.tuning.split(":")) if args.tuning else (-size, 0)
    comparison = ComparisonOptions(
        method=args.method or methods, sample=stop - start, skip=size + start
    )
    files = [args.data / name / "questions.jsonl" for name in names]
    file = results_file(args.results, f"answers-{args.set}")
    model = chosen_model(args)
    trials = list(comparison.trials(files, None, None, model=model, store=file.with_suffix(".db")))
    print(
        "\n".join(comparison_table(asyncio.run(compare(trials, file, print_result, args.at_once))))
    )


if __name__ == "__main__":
    main()
