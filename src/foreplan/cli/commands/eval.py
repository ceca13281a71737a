"""`foreplan eval`: run regression cases, or compare answering methods on question files."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from foreplan import Agent
from foreplan.agents.config import resolve_auxiliary_model
from foreplan.cli import options
from foreplan.cli.agent_factory import create_agent
from foreplan.cli.formatting import one_line, table_lines
from foreplan.cli.option_groups import (
    LimitOptions,
    ModelOptions,
    PlannerOptions,
    PublishedMethodOptions,
    TaskOptions,
    ToolOptions,
)
from foreplan.cli.output import ExitCode, Output, command_output, eprint
from foreplan.engine import Approval
from foreplan.errors import InputError
from foreplan.evals import Case, Verdict, evaluate, load_cases
from foreplan.evals.cases import recorder_for, replay_model_for, require_unique_names
from foreplan.evals.comparison import Result, Trial, build_trials, compare, summarize
from foreplan.evals.questions import QUESTION_FILE_SUFFIXES, Sampling
from foreplan.models import Model
from foreplan.store.sqlite import store_path

_JUDGE_ROLE = "(judge)"
"""The judge's name in recordings."""


@dataclass(frozen=True)
class ComparisonOptions(PublishedMethodOptions):
    """The options for question files."""

    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An answering method to compare. Repeatable."),
    ] = None
    sample: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Use a random sample of N questions from each file."),
    ] = None
    seed: Annotated[int, Option(metavar="N", help="Random seed for --sample.")] = 0
    skip: Annotated[
        int, Option(min=0, metavar="N", help="Skip N shuffled questions, to get another sample.")
    ] = 0
    results: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Where to save the results, so that a comparison can be resumed. "
            "Default: answers.jsonl next to the run store.",
        ),
    ] = None

    def trials(
        self, files: Sequence[Path], docs: Path | None, judge: Model | None, **kwargs: Any
    ) -> list[Trial]:
        """Build the trials that these options ask for. `kwargs` are passed to `Answerer`."""
        methods = [
            name.strip() for names in self.method or ["default"] for name in names.split(",")
        ]
        sampling = Sampling(self.sample, self.seed, self.skip)
        kwargs = self.answerer_kwargs() | kwargs
        return build_trials(files, methods, sampling, docs=docs, judge=judge, **kwargs)


@dataclass(frozen=True)
class _PreparedCase:
    """A case, with the agent that runs it and any judge other than the agent's model."""

    case: Case
    agent: Agent
    judge: Model | None


def eval_command(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH",
            help="Case files (*.md) or folders of them; or question files (JSON, JSONL, CSV, TSV).",
        ),
    ],
    comparison: ComparisonOptions,
    tools: ToolOptions,
    model: ModelOptions,
    planner: PlannerOptions,
    task: TaskOptions,
    limits: LimitOptions,
    inputs: options.Inputs = None,
    judge: Annotated[
        str | None,
        Option(metavar="MODEL", help="The model that grades results. Default: the agent's model."),
    ] = None,
    record: Annotated[
        Path | None, Option(metavar="DIR", help="Record each case's model replies in this folder.")
    ] = None,
    replay: Annotated[
        Path | None, Option(metavar="DIR", help="Replay recorded replies, and call no model.")
    ] = None,
    approve: options.Approve = Approval.AUTO,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Test an agent on cases, or compare answering methods.

    A case runs an agent or a plan, with real tool calls, and checks the result. With question
    files, each --method answers every question, and their scores are compared.

    Examples:
        foreplan eval cases --tools tools.py --record cases/replies
        foreplan eval cases --tools tools.py --replay cases/replies
        foreplan eval questions.jsonl --method direct --method default
    """
    with command_output(as_json) as output:

        def resolve_judge(main_model: str) -> Model | None:
            return resolve_auxiliary_model(main_model, judge, model.base_url) if judge else None

        if all(path.suffix.lower() in QUESTION_FILE_SUFFIXES for path in paths):
            if record or replay:
                raise InputError(
                    "--record and --replay are for cases. For questions, use --results."
                )
            if task != TaskOptions():
                raise InputError("--instructions and --output-schema are for cases.")
            judge_model = resolve_judge(model.model or "")
            kwargs = model.agent_kwargs() | {"store": store, "limits": limits.to_limits()}
            trials = comparison.trials(paths, tools.docs, judge_model, **kwargs)
            results_file = comparison.results or store_path(store).with_name("answers.jsonl")
            _run_comparison(trials, results_file, output)

        if comparison.method or comparison.sample or comparison.results:
            raise InputError("--method, --sample and --results are for question files.")
        if record and replay:
            raise InputError("--record and --replay cannot be combined. Choose one.")
        if replay and not replay.is_dir():
            raise InputError(f"there is no folder {replay}. Create it with --record.")
        shared_inputs = options.parse_inputs(inputs)
        cases = [
            replace(case, inputs=shared_inputs | case.inputs)
            for path in paths
            for case in load_cases(path)
        ]
        if record or replay:
            require_unique_names(cases)
        loaded = tools.load()

        def prepare(case: Case) -> _PreparedCase:
            kwargs: dict[str, Any] = {"limits": limits.to_limits(), **planner.agent_kwargs()}
            kwargs |= task.agent_kwargs()
            if replay:
                kwargs["model"] = recording = replay_model_for(replay, case)
            if record:
                kwargs["record"] = recorder = recorder_for(record, case)
            case_tools = replace(tools, agent=case.agent or tools.agent)
            agent = create_agent(case_tools, model, loaded, store=store, approve=approve, **kwargs)
            if replay:
                return _PreparedCase(case, agent, recording.for_role(_JUDGE_ROLE))
            judge_model = resolve_judge(agent.model.name)
            if judge_model and record:
                judge_model = recorder.wrap(judge_model, _JUDGE_ROLE)
            return _PreparedCase(case, agent, judge_model)

        # Prepare all first, so that an invalid agent file stops the command before any cost.
        _run_cases(
            list(map(prepare, cases)), output, is_replay=bool(replay), is_recording=bool(record)
        )


# Regression cases


def _run_cases(
    cases: Sequence[_PreparedCase], output: Output, *, is_replay: bool, is_recording: bool
) -> NoReturn:
    # Each recording needs its own check of the judge, so that its case can be replayed alone.
    verdicts = asyncio.run(_evaluate_in_order(cases, None if is_recording else {}))
    passed = sum(verdict.passed for verdict in verdicts)
    summary = f"{passed} of {len(verdicts)} passed{', on replayed replies' if is_replay else ''}"
    document = {"passed": passed, "failed": len(verdicts) - passed, "replayed": is_replay}
    output.finish(
        ExitCode.SUCCESS if passed == len(verdicts) else ExitCode.FAILED,
        "\n".join([*_verdict_table(verdicts), "", f"{summary}."]),
        document | {"cases": [verdict.to_dict() for verdict in verdicts]},
    )


async def _evaluate_in_order(
    cases: Sequence[_PreparedCase], judge_checks: dict[str, str] | None
) -> list[Verdict]:
    """Evaluate the cases one at a time, because they share their tools."""
    verdicts = []
    for number, prepared in enumerate(cases, start=1):
        eprint(f"{number} of {len(cases)}: {prepared.case.title}")
        verdicts.append(
            await evaluate(prepared.case, prepared.agent, prepared.judge, judge_checks=judge_checks)
        )
    return verdicts


def _verdict_table(verdicts: Sequence[Verdict]) -> Iterator[str]:
    header = "", "case", "score", "model calls", "seconds", "run"
    rows = [
        (
            "pass" if verdict.passed else "FAIL",
            verdict.case.name,
            str(verdict.score or "-"),
            str(verdict.run.usage.model_calls if verdict.run else 0),
            f"{verdict.seconds:.1f}",
            verdict.run.id if verdict.run else "-",
        )
        for verdict in verdicts
    ]
    yield from table_lines([header, *rows])
    for verdict in verdicts:
        yield from (f"\n{verdict.case.name}: {problem}" for problem in verdict.problems)


# Comparisons of answering methods


def _run_comparison(trials: Sequence[Trial], file: Path, output: Output) -> NoReturn:
    eprint(f"Answers to collect: {len(trials):,}. They are saved in {file}, so you can resume.")
    results = asyncio.run(compare(trials, file, print_result))
    document = {
        "methods": list(map(asdict, summarize(results))),
        "results": list(map(asdict, results)),
    }
    output.finish(ExitCode.SUCCESS, "\n".join(comparison_table(results)), document)


def print_result(result: Result) -> None:
    """Print one line of progress for a finished trial."""
    question, answer = one_line(result.question, 70), one_line(result.short, 40)
    eprint(f"{'right' if result.exact else 'wrong'}  {result.method}: {question} {answer}")


def comparison_table(results: Sequence[Result]) -> Iterator[str]:
    """Yield a table with a row for each method, and then the exact match for each file."""
    header = "method", "questions", "exact match", "F1", "judged", "unanswered"
    rows = [
        (
            summary.method,
            str(summary.questions),
            _format_percentage(summary.exact, summary.exact_interval),
            _format_percentage(summary.f1, summary.f1_interval),
            "-" if summary.judged is None else f"{summary.judged:.0%}",
            str(summary.unanswered),
            f"{summary.model_calls:.1f}",
            f"{summary.tokens:,.0f}",
            f"{summary.seconds:.1f}",
        )
        for summary in summarize(results)
    ]
    yield from table_lines([(*header, "calls", "tokens", "seconds"), *rows])
    yield "\nIntervals are at 95%. Calls, tokens and seconds are means. The judge is a model."
    for failure in dict.fromkeys(filter(None, (result.judge_failure for result in results))):
        yield f"There is no judged score, as {failure}"
    groups = dict.fromkeys(result.group for result in results)
    for group in groups if len(groups) > 1 else ():
        summaries = summarize([result for result in results if result.group == group])
        scores = ", ".join(f"{summary.method} {summary.exact:.0%}" for summary in summaries)
        yield f"Exact match in {group}: {scores}"


def _format_percentage(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.0%} ({interval[0]:.0%} to {interval[1]:.0%})"
