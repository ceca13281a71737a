"""`foreplan solve` and `validate`: classical planning."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foreplan import classical
from foreplan._util.files import read_text, require_not_database, write_text
from foreplan.classical.checker import check_domain
from foreplan.classical.parser import parse_domain, parse_problem
from foreplan.classical.processes import DEFAULT_MEGABYTES, DEFAULT_SECONDS, SolverLimits
from foreplan.classical.solver import load_problem, solve_problem
from foreplan.cli import options
from foreplan.cli.option_groups import ModelOptions
from foreplan.cli.output import ExitCode, command_output, eprint
from foreplan.engine import Limits
from foreplan.errors import InputError
from foreplan.models import Model, resolve_model
from foreplan.plan import draw
from foreplan.planners.solver import draft_domain, translate
from foreplan.runtime.usage import pricing_of, standalone_model

_DOMAIN_HELP = "The domain file, in PDDL or HDDL."
_PROBLEM_HELP = "The problem file."


def solve(
    domain: Annotated[Path | None, Argument(metavar="DOMAIN", help=_DOMAIN_HELP)] = None,
    problem: Annotated[Path | None, Argument(metavar="PROBLEM", help=_PROBLEM_HELP)] = None,
    describe: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="In place of PROBLEM: a natural-language description, which the model translates. "
            "Without DOMAIN, the model writes that too.",
        ),
    ] = None,
    example: Annotated[
        tuple[Path, Path] | None,
        Option(
            metavar="DESCRIPTION PROBLEM",
            help="For --describe: another description and its correct translation.",
        ),
    ] = None,
    optimal: Annotated[bool, Option("--optimal", help="Find a plan of minimal cost.")] = False,
    max_seconds: Annotated[
        float, Option(metavar="SECONDS", help="The solver's time limit.")
    ] = DEFAULT_SECONDS,
    max_megabytes: Annotated[
        int, Option(metavar="MB", help="The solver's memory limit.")
    ] = DEFAULT_MEGABYTES,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the plan to this file. A .json file can be run with `foreplan exec`.",
        ),
    ] = None,
    drawing: options.Draw = None,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    temperature: options.Temperature = None,
    reasoning_effort: options.ReasoningEffort = None,
    context_tokens: options.ContextTokens = None,
    as_json: options.AsJson = False,
) -> None:
    """Solve a PDDL or HDDL planning problem.

    A classical solver finds a plan, or proves that none exists.

    Examples:
        foreplan solve domain.pddl problem.pddl --optimal -o best.plan
        foreplan solve domain.pddl --describe problem.txt
    """
    with command_output(as_json) as output:
        if file:
            require_not_database(file)
        bounds, translation = SolverLimits(max_seconds, max_megabytes), {}
        if describe and not problem:
            given = ModelOptions(
                model, base_url, None, temperature, reasoning_effort, context_tokens
            )
            translation = asyncio.run(_translate_files(domain, describe, example, _model(given)))
            task = parse_problem(translation["problem"], parse_domain(translation["domain"]))
        elif domain and problem and not (describe or example):
            task = load_problem(domain, problem)
        else:
            raise InputError("name a DOMAIN and a PROBLEM, or give the problem with --describe.")
        solution = asyncio.run(solve_problem(task, optimal, bounds))
        document = asdict(solution) | translation
        if solution.status is not classical.SolveStatus.SOLVED:
            eprint(f"{solution.status.capitalize()}: {solution.note}.")
            output.finish(ExitCode.FAILED, None, document)
        detail = f"cost {solution.cost:.15g}, checked" if solution.is_checked else solution.note
        eprint(f"Solved in {len(solution.actions)} actions: {detail}.")
        if file:
            is_json = file.suffix.lower() == ".json"
            write_text(file, solution.to_plan().to_json() if is_json else solution.text)
        text = draw(solution.to_plan().graph(), drawing) if drawing else solution.text
        output.finish(ExitCode.SUCCESS, text, document)


def validate(
    domain: Annotated[Path, Argument(metavar="DOMAIN", help=_DOMAIN_HELP)],
    problem: Annotated[Path, Argument(metavar="PROBLEM", help=_PROBLEM_HELP)],
    plan: Annotated[
        Path, Argument(metavar="PLAN", help="The plan file, in IPC format: one (action) per line.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Validate a plan for a PDDL problem.

    For an invalid plan, prints the first action that fails or the goals that are not met.

    Examples:
        foreplan validate domain.pddl problem.pddl best.plan
    """
    with command_output(as_json) as output:
        result = classical.validate(domain, problem, plan)
        text = (
            f"Valid, at cost {result.cost:.15g}." if result.valid else f"Invalid: {result.reason}"
        )
        output.finish(ExitCode.SUCCESS if result.valid else ExitCode.FAILED, text, asdict(result))


def _model(given: ModelOptions) -> Model:
    model = resolve_model(given.model, given.base_url)
    return standalone_model(model, pricing_of(model, None, Limits(), given.to_settings()))


async def _translate_files(
    domain: Path | None, description: Path, example: tuple[Path, Path] | None, model: Model
) -> dict[str, str]:
    """Have the model translate a description to PDDL, and print it for the user to verify.

    Returns:
        The PDDL source of the "domain" and the "problem", as `--json` prints them.
    """
    description_text = read_text(description)
    example_texts = (read_text(example[0]), read_text(example[1])) if example else None
    if domain:
        domain_text = read_text(domain)
        check_domain(parse_domain(domain_text, str(domain)))  # here, so that errors name the file
    else:
        domain_text = await draft_domain(description_text, model)
        eprint(f"The model's domain:\n{domain_text}")
    problem = await translate(description_text, domain_text, model, example_texts)
    eprint(f"The model's translation. Check it: the result holds only for this problem.\n{problem}")
    return {"domain": domain_text, "problem": problem}
