"""Comparison of answering methods on question files.

Each result is appended to a JSON Lines file as soon as it is known, so a comparison can be resumed.
"""

import asyncio
import hashlib
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from foreplan._util.files import read_text, require_not_database
from foreplan.documents import DocumentIndex
from foreplan.engine import RunStatus
from foreplan.errors import InputError, ModelError
from foreplan.evals.judges import check_answer_judge
from foreplan.evals.metrics import (
    Interval,
    exact_match,
    f1,
    judge_answer,
    mean_interval,
    wilson_interval,
)
from foreplan.evals.questions import LabeledQuestion, Sampling, index_paragraphs, load_questions
from foreplan.models import Model
from foreplan.qa.answerer import Answerer
from foreplan.qa.reading import short_answer
from foreplan.runtime.run import failed_without_model_reply, internals
from foreplan.runtime.usage import standalone_model


@dataclass(frozen=True)
class Trial:
    """One question, to be answered by one method.

    Attributes:
        judge: The model that extracts a short answer from the response, and judges it.
        group: The question's file.
    """

    labeled: LabeledQuestion
    answerer: Answerer
    judge: Model
    group: str = ""

    @property
    def key(self) -> str:
        """A digest of the question, models, documents, method and settings. It names the result."""
        agent, index = self.answerer.agent, self.answerer.library
        parts = self.labeled.question, self.labeled.answers, agent.model.name, self.judge.name
        settings = agent.origin["ask"], asdict(agent.limits), index and index.version
        tuning = filter(None, [agent.model_settings.to_dict()])
        return hashlib.sha256(json.dumps([parts, settings, *tuning]).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Result:
    """The scored outcome of a trial. Its fields are stored in the results file.

    Attributes:
        answers: The reference answers.
        response: The method's full answer, or `None` if it gave none.
        short: The short answer extracted from the response, which `exact` and `f1` score.
        judged: Whether the response matches exactly, or the judge accepts it. `None` if the judge
            failed its check.
        verified: Whether the method verified its own answer, or `None` if it did not check.
        model_calls: The method's own calls. Like `tokens` and `seconds`, this excludes scoring.
        run: The run's id.
        judge_failure: Why the judge failed its check, or an empty string if it passed. `None` in a
            file from a release that made no check.
    """

    key: str
    group: str
    method: str
    question: str
    answers: list[str]
    response: str | None
    short: str
    exact: bool
    f1: float
    judged: bool | None
    verified: bool | None
    model_calls: int
    tokens: int
    seconds: float
    run: str
    judge_failure: str | None = None


@dataclass(frozen=True)
class Summary:
    """The results of one method. Integer fields are counts, and float fields are means.

    `judged` is `None` if the judge failed its check, and `judge_failure` then says how.
    """

    method: str
    questions: int
    exact: float
    exact_interval: Interval
    f1: float
    f1_interval: Interval
    judged: float | None
    unanswered: int
    model_calls: float
    tokens: float
    seconds: float
    judge_failure: str | None = None

    @classmethod
    def from_results(cls, results: Sequence[Result]) -> Self:
        """Summarize results that all belong to one method."""
        means: dict[str, Any] = {
            name: statistics.fmean(getattr(result, name) for result in results)
            for name in ("exact", "f1", "model_calls", "tokens", "seconds")
        }
        failure = next(filter(None, (result.judge_failure for result in results)), None)
        return cls(
            judged=None if failure else statistics.fmean(bool(r.judged) for r in results),
            judge_failure=failure,
            method=results[0].method,
            questions=len(results),
            exact_interval=wilson_interval(sum(result.exact for result in results), len(results)),
            f1_interval=mean_interval([result.f1 for result in results]),
            unanswered=sum(result.response is None for result in results),
            **means,
        )


def build_trials(
    files: Sequence[Path],
    methods: Sequence[str],
    sampling: Sampling,
    *,
    docs: Path | None = None,
    judge: Model | None = None,
    **answerer_kwargs: Any,
) -> list[Trial]:
    """Pair each sampled question with each method.

    Args:
        files: The question files.
        methods: The names of the answering methods.
        sampling: Which questions of each file to use.
        docs: The documents to answer from. By default, each file's own paragraphs.
        judge: The model that scores the responses. By default, the one that answers.
        **answerer_kwargs: Other arguments of `Answerer`.

    Returns:
        The trials, question by question across all files, so that a partial comparison is fair.
    """
    trials = []
    for file in files:
        questions = load_questions(file)
        index = DocumentIndex(docs) if docs else index_paragraphs(questions)
        answerers = [Answerer(index, method=m, **answerer_kwargs) for m in dict.fromkeys(methods)]
        trials += [
            (position, Trial(question, answerer, judge or answerer.agent.model, str(file)))
            for position, question in enumerate(sampling.select(questions))
            for answerer in answerers
        ]
    return [trial for _, trial in sorted(trials, key=lambda pair: pair[0])]


async def compare(
    trials: Sequence[Trial],
    file: Path,
    on_result: Callable[[Result], None] = lambda result: None,
    concurrency: int = 1,
) -> list[Result]:
    """Run the trials that have no saved result yet.

    Args:
        trials: The trials.
        file: The results file, which is read and appended to.
        on_result: Called with each new result.
        concurrency: How many trials run at a time.

    Returns:
        A result for each trial, in order.

    Raises:
        ModelError: A model became unavailable. The results so far are saved.
        InputError: `file` cannot be written, or is not a results file.
    """
    require_not_database(file)
    results = {result.key: result for result in _load_results(file)}
    failures = await _check_judges(trials, results)
    for trial in trials:
        if (saved := results.get(trial.key)) and saved.judge_failure is None:
            failure = failures[trial.judge.name]
            judged = None if failure else saved.judged
            results[trial.key] = replace(saved, judged=judged, judge_failure=failure)
            _append_result(file, results[trial.key])
    pending = iter([trial for trial in trials if trial.key not in results])

    async def worker() -> None:
        for trial in pending:
            results[trial.key] = result = await _run_trial(trial, failures[trial.judge.name])
            _append_result(file, result)
            on_result(result)

    await asyncio.gather(*(worker() for _ in range(concurrency)))
    return [results[trial.key] for trial in trials]


def summarize(results: Sequence[Result]) -> list[Summary]:
    """Return a summary for each method, in the order of their first results."""
    methods = dict.fromkeys(result.method for result in results)
    return [Summary.from_results([r for r in results if r.method == method]) for method in methods]


async def _check_judges(trials: Sequence[Trial], saved: dict[str, Result]) -> dict[str, str]:
    """Return the outcome of each judge's check by its name, from the saved results if possible."""
    failures = {
        trial.judge.name: result.judge_failure
        for trial in trials
        if (result := saved.get(trial.key)) and result.judge_failure is not None
    }
    for trial in trials:
        if trial.judge.name not in failures:
            failures[trial.judge.name] = await check_answer_judge(trial.judge)
    return failures


async def _run_trial(trial: Trial, judge_failure: str) -> Result:
    question, answers, started = trial.labeled.question, trial.labeled.answers, time.monotonic()
    answer = await trial.answerer.ask(question)
    run, seconds = answer.run, time.monotonic() - started
    # An outage must not be scored as wrong answers.
    embedder_failed = run.status is RunStatus.FAILED and "embedding" in str(run.reason)
    if failed_without_model_reply(run) or embedder_failed:
        raise ModelError(f"{run.reason} The results so far are saved: run the command again.")
    response = short = answer.text or ""
    is_right = exact_match(response, answers)
    if response and not is_right:
        short = await short_answer(standalone_model(trial.judge), question, response)
        is_right = not judge_failure and await judge_answer(
            trial.judge, question, response, answers
        )
    return Result(
        key=trial.key,
        group=trial.group,
        method=internals(run).origin["ask"]["method"],
        question=question,
        answers=list(answers),
        response=answer.text,
        short=short,
        exact=exact_match(short, answers),
        f1=f1(short, answers),
        judged=None if judge_failure else is_right,
        verified=answer.verified,
        model_calls=run.usage.model_calls,
        tokens=run.usage.input_tokens + run.usage.output_tokens,
        seconds=seconds,
        run=run.id,
        judge_failure=judge_failure,
    )


def _load_results(file: Path) -> Iterator[Result]:
    lines = read_text(file).split("\n") if file.exists() else []
    for number, line in enumerate(lines, start=1):
        try:
            yield Result(**json.loads(line))
        except (ValueError, TypeError):
            # A result that a crash truncated is ignored, so its trial runs again.
            if line.strip() and not '{"key": "'.startswith(line[:9]):
                problem = f"{file}, line {number}, is not a saved result."
                raise InputError(f"{problem} Name another file with --results.") from None


def _append_result(file: Path, result: Result) -> None:
    require_not_database(file)  # the first trial may have created the store at this path
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as stream:
            stream.seek(max(stream.tell() - 1, 0))
            newline = b"" if stream.read() in (b"", b"\n") else b"\n"  # after a truncated line
            stream.write(newline + json.dumps(asdict(result)).encode() + b"\n")
    except OSError as error:
        problem = f"cannot write {file}: {error.strerror}."
        raise InputError(f"{problem} Name another file with --results.") from error
