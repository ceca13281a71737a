"""Resolves the arguments of `Agent` into its definition, its models and its planner."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from foreplan.agents.files.definition import AgentDefinition, LoadedAgent
from foreplan.engine.budget import Price
from foreplan.engine.limits import require_number
from foreplan.errors import InputError
from foreplan.models import Model, ModelSettings, resolve_model
from foreplan.models.protocol import original_name
from foreplan.models.recording import Recorder, ReplayModel
from foreplan.models.resolve import DEFAULT_MODEL, ModelLike, as_model, create_model, provider_of
from foreplan.planners.agreement import Confirmed
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Planner, SymbolicPlanner, takes_candidates
from foreplan.planners.registry import TOOL_LOOP, resolve_planner
from foreplan.tools import Tool

SAME = "same"
"""As a critic or executor model, stands for the agent's main model."""

DEFAULT_MODEL_CANDIDATES = 3
"""On the everyday goals this about halves the embedded model's silent errors."""

logger = logging.getLogger("foreplan")


def load_agent(
    tools: Mapping[str, Tool], file: Path | None, subagents: Sequence[Path], skills: Sequence[Path]
) -> LoadedAgent:
    """Load an agent's file, sub-agents and skills. Without any, the readers are not imported."""
    if not (file or subagents or skills):
        return LoadedAgent(AgentDefinition(), tools)
    from foreplan.agents.files.loader import AgentLoader

    return AgentLoader(tools, skills).load(file, subagents)


def resolve_agent_models(
    root: LoadedAgent, named: "ModelLike | None", base_url: str | None, recorder: Recorder | None
) -> tuple[Model, dict[LoadedAgent, Model]]:
    """Choose the models of an agent and its sub-agents.

    A model that the caller or `FOREPLAN_MODEL` names is used for all of them. Otherwise each uses
    the model in its sidecar.

    Returns:
        The main model, and the models of the sub-agents that have their own.
    """
    main_model, others = _choose_models(root, named, base_url)
    if isinstance(main_model, ReplayModel):
        recorded = {agent: main_model.for_role(agent.definition.id) for agent in root.all_agents()}
        others = {agent: model for agent, model in recorded.items() if model}
    if recorder:
        main_model = recorder.wrap(main_model)
        others = {agent: recorder.wrap(own, agent.definition.id) for agent, own in others.items()}
    return main_model, others


def _choose_models(
    root: LoadedAgent, named: "ModelLike | None", base_url: str | None
) -> tuple[Model, dict[LoadedAgent, Model]]:
    if not isinstance(named, str | None):
        return as_model(named), {}
    if named or os.environ.get("FOREPLAN_MODEL"):
        return resolve_model(named, base_url), {}
    has_server = bool(base_url or os.environ.get("FOREPLAN_BASE_URL"))
    sidecars = {agent: _sidecar_model(agent, has_server) for agent in root.all_agents()}
    own = {agent: resolve_model(name, base_url) for agent, name in sidecars.items() if name}
    return own.pop(root, None) or resolve_model(None, base_url), own


def _sidecar_model(agent: LoadedAgent, has_server: bool) -> str | None:
    """Return the model that a sidecar names, unless its provider would have to be guessed.

    A wrong guess could send the run to a paid service.
    """
    name = agent.definition.model
    if name and not has_server and not provider_of(name):
        logger.warning(
            "The model `%s` of the agent `%s` names no provider, so it is not used. "
            "Write PROVIDER:NAME in its sidecar, or add --base-url.",
            name,
            agent.definition.id,
        )
        return None
    return name


def auxiliary_model(
    main: Model,
    role: str,
    named: "ModelLike | None",
    base_url: str | None,
    recorder: Recorder | None,
) -> Model | None:
    """Resolve the model of a critic or an executor, or return `None` if none is named.

    `role` labels the model's replies in a recording.
    """
    if named is None:
        return None
    if isinstance(main, ReplayModel):
        return main.for_role(role) or main
    if named == SAME:
        return main
    if isinstance(named, str):
        model = resolve_auxiliary_model(main.name, named, base_url)
    else:
        model = as_model(named)
    return recorder.wrap(model, role) if recorder else model


def resolve_auxiliary_model(main_name: str, name: str, base_url: str | None) -> Model:
    """Resolve a second model, on the main model's server unless it names another provider.

    Another provider has another API key, which must not be sent to that server.
    """
    is_other_provider = provider_of(name) not in (None, provider_of(main_name))
    return create_model(name, None) if is_other_provider else resolve_model(name, base_url)


def parse_instructions(instructions: str | None) -> str:
    """Validate the `instructions` argument of `Agent`."""
    if not isinstance(instructions, str | None):
        raise InputError(
            f"instructions are a string, and not a {type(instructions).__name__}. "
            "Use `path.read_text()` for a file, or join a list with newlines."
        )
    return (instructions or "").strip()


def parse_model_settings(settings: ModelSettings | None) -> ModelSettings:
    """Validate the `model_settings` argument of `Agent`."""
    if not isinstance(settings, ModelSettings | None):
        raise InputError(
            "model_settings takes a `foreplan.ModelSettings`. "
            "Give pydantic-ai's own settings to its model object, and pass that as the model."
        )
    return settings or ModelSettings()


def parse_price(price: tuple[float, ...] | None) -> Price | None:
    """Validate the `price` argument of `Agent`."""
    if price is None:
        return None
    if not isinstance(price, tuple | list) or len(price) not in (2, 4):
        raise InputError(
            "a price is two numbers: dollars per million input and output tokens. "
            "Two more may follow, for cache reads and cache writes."
        )
    for part in price:
        require_number("a price", part, whole=False)
    return Price(*price)


def runs_in_turns(
    planner: str | Planner, *, has_file: bool, is_reviewed: bool, candidates: int | None
) -> bool:
    """Return whether the agent runs turn by turn, as an agent file or a tool loop does.

    Raises:
        InputError: It does, but has a planner, a review or candidates, which turns cannot use.
    """
    if candidates is not None:
        require_number("candidates", candidates, least=1)
    if has_file and planner != "graph":
        raise InputError("an agent file takes no planner. To turn planning off: --no-planning.")
    takes_turns = has_file or planner == TOOL_LOOP
    if takes_turns and is_reviewed:
        raise InputError("an agent file or a tool loop runs turn by turn, and takes no critic.")
    if takes_turns and candidates not in (None, 1):
        raise InputError("an agent file or a tool loop runs turn by turn, and takes no candidates.")
    return takes_turns


def default_candidates(model: Model) -> int:
    """Return how many plans of a model are compared, if the user gives no number."""
    return DEFAULT_MODEL_CANDIDATES if original_name(model) == DEFAULT_MODEL else 1


def build_planner(
    given: str | Planner,
    tools: Collection[Tool],
    self_review: bool,
    critic: Model | None,
    candidates: int | None,
) -> Planner:
    """Resolve the planner, and wrap it in a review or a vote where one applies.

    Raises:
        InputError: The planner is unknown, or is a solver, whose plans may not be revised. Or
            there are several candidates, and it cannot compare them.
    """
    planner = resolve_planner(given, tools) if isinstance(given, str) else given
    if candidates not in (None, 1) and not takes_candidates(planner):
        raise InputError("this planner does not compare plans. Drop it, or the candidates.")
    if not (self_review or critic):
        return Confirmed(planner) if isinstance(planner, GraphPlanner) else planner
    if isinstance(planner, SymbolicPlanner):
        raise InputError("a model's changes would void a solver's guarantee. Drop the review.")
    from foreplan.planners import Reviewed

    return Reviewed(planner, critic)
