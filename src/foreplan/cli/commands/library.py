"""`foreplan save` and `plans`: manage the library of saved plans."""

import json
import shlex
from typing import Annotated

from typer import Argument, Option

from foreplan.agents.library import PlanLibrary, SavedPlan, library_folder
from foreplan.cli import options
from foreplan.cli.formatting import one_line
from foreplan.cli.option_groups import StoreOptions
from foreplan.cli.output import ExitCode, command_output, eprint
from foreplan.plan.inputs import literal_arguments
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import has_secrets
from foreplan.runtime.run_builder import build_run
from foreplan.store import StoredRun
from foreplan.store.sqlite import store_path


def save(
    run_id: options.RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The name to pass to `foreplan exec`.")],
    store: StoreOptions,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="NAME=VALUE",
            help="Turn this constant of the plan into an input. Repeatable. "
            "Default: the constants that came from the goal.",
        ),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite a saved plan of the same name.")
    ] = False,
    library: options.LibraryFolder = None,
    as_json: options.AsJson = False,
) -> None:
    """Save a completed run's plan for reuse.

    `foreplan exec NAME` then runs it with new inputs, without planning again.

    Examples:
        foreplan save last trip
    """
    with command_output(as_json) as output:
        with store.journal() as journal:
            run = build_run(StoredRun.load_current(journal, run_id))
        plan_library = PlanLibrary(library_folder(library, store_path(store.path)))
        saved = plan_library.save(
            run, name, inputs=options.parse_inputs(inputs) or None, replace=replace
        )
        eprint(
            f"Saved in {plan_library.folder}. Run it with:\n  {_exec_command(saved, plan_library)}"
        )
        constants = dict.fromkeys(f"{k}={json.dumps(v)}" for k, v in literal_arguments(saved.plan))
        if constants:
            eprint(f"note: these arguments are constants, not inputs: {', '.join(constants)}")
        output.finish(ExitCode.SUCCESS, str(saved.plan), {"name": name} | saved.to_dict())


def plans(
    library: options.LibraryFolder = None,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """List the saved plans, each with its inputs and goal.

    Examples:
        foreplan plans
    """
    with command_output(as_json) as output:
        plan_library = PlanLibrary(library_folder(library, store_path(store)))
        saved = list(plan_library)
        lines = (f"{s.name}({', '.join(s.inputs)})  {one_line(s.example.goal)}" for s in saved)
        entries = [{"name": s.name, "inputs": s.inputs, "goal": s.example.goal} for s in saved]
        text = "\n".join(lines) or f"There are no plans in {plan_library.folder}."
        output.finish(ExitCode.SUCCESS, text, {"plans": entries})


def _exec_command(saved: SavedPlan, library: PlanLibrary) -> str:
    """Return the command that runs a saved plan with its example inputs."""
    words = ["foreplan", "exec", saved.name]
    for name, value in saved.inputs.items():
        is_secret = has_secrets(value)  # its example value is only a mask
        words += ["--secret", name] if is_secret else ["--input", f"{name}={as_text(value)}"]
    if library.folder != library_folder(None, store_path(None)).absolute():
        words += ["--library", str(library.folder)]
    return shlex.join(words)
