"""The type that an agent's output must have.

Theory of operation
-------------------
A run stores its output type as a JSON Schema, and its output as a plain value. So any process can
show the planner the type, check a plan against it, and resume the run.

The Python type exists only in an agent that was given it. Such an agent also runs the type's own
validators before the run completes, and converts the stored value whenever it returns the run.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from foreplan.engine import RunStatus
from foreplan.errors import Diagnostic, InputError, PlanError
from foreplan.plan.schemas.types import inline_refs, schema_problem
from foreplan.plan.schemas.validation import coerce, mismatches
from foreplan.plan.spec import Schema
from foreplan.plan.values.secrets import Revealed, Secret
from foreplan.plan.values.types import walk_value
from foreplan.planners.common.stubs import result_stub
from foreplan.runtime.run import Run, internals
from foreplan.runtime.secrets import Vault

if TYPE_CHECKING:  # pydantic is slow to import
    from foreplan.agents.python_types import PythonType

_MAX_PROBLEMS = 5
_TYPE_KEYWORDS = frozenset({"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"})

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class OutputType:
    """An agent's `output_type`.

    Attributes:
        schema: Its JSON Schema, which is empty if any output will do.
        python: The type itself, unless it was given as a JSON Schema.
    """

    schema: Schema = field(default_factory=dict)
    python: "PythonType | None" = None

    @classmethod
    def of(cls, declared: Any) -> Self:
        """Resolve the argument of `Agent`: a type, a JSON Schema or `None`.

        Raises:
            InputError: It is not a valid schema, or is a type that has no JSON form.
        """
        if declared is None:
            return cls()
        if isinstance(declared, Mapping):
            if problem := output_schema_problem(dict(declared)):
                raise InputError(f"the output's JSON Schema is not valid: {problem}")
            return cls(_as_stored(dict(declared)))
        from foreplan.agents.python_types import PythonType

        python = PythonType(declared)
        return cls(_as_stored(python.schema), python)

    def fit(self, schema: Schema, vault: Vault, value: Any) -> Any:
        """Validate the output of a run whose type is `schema`, and return the value to store.

        Raises:
            PlanError: The value does not fit, with a message for the model.
        """
        revealed, python = vault.reveal_output(value), self._python_type_of(schema)
        is_exact = python and schema == self.schema  # the schema only describes what it accepts
        if not is_exact and (problems := mismatches(revealed, schema)):
            _reject(schema, list(map(vault.redact, problems)))
        if not python:
            return coerce(value, inline_refs(schema))
        try:
            parsed = python.parse(revealed)
        except Exception as error:  # a validator may raise anything
            _reject(schema, python.problems(error, vault.redact))
        return vault.conceal(python.with_generated_defaults(value, parsed))

    def convert(self, run: Run) -> Run:
        """Return the run with its output as this type, if it has completed with this type."""
        if not self.python or run.status is not RunStatus.COMPLETED:
            return run
        if not (python := self._python_type_of(internals(run).output_schema)):
            return run
        try:
            output = python.parse(run.output)
        except Exception as error:  # the type has changed, or the run's last driver lacked it
            problems = "; ".join(python.problems(error, Vault(run.id).redact)[:_MAX_PROBLEMS])
            warning = f"The output is plain data, as it does not fit `output_type`: {problems}"
            logger.warning("Run %s: %s", run.id, warning)
            return replace(run, warnings=[*run.warnings, warning])
        if any(isinstance(part, Revealed | Secret) for part in walk_value(run.output)):
            # The converted output no longer knows which of its strings quote a secret.
            run = replace(run, _internals=replace(internals(run), concealed_output=run.output))
        return replace(run, output=output)

    def _python_type_of(self, schema: Schema) -> "PythonType | None":
        """Return the type if a run's schema is its own, or that of another version of it."""
        is_same = schema == self.schema or (schema and _name(schema) == _name(self.schema))
        return self.python if is_same else None


def output_schema_problem(schema: Any) -> str | None:
    """Return why a hand-written JSON Schema cannot be an output type, or `None` if it can."""
    # Any mapping is a valid schema, so `{"id": "int"}` would silently accept every output.
    if not isinstance(schema, dict) or _TYPE_KEYWORDS.isdisjoint(schema):
        return 'it states no "type". Write it as {"type": "object", "properties": {...}}.'
    return schema_problem(schema)


def _as_stored(schema: Schema) -> Schema:
    """Return a copy that equals what the journal gives back."""
    copied: Schema = json.loads(json.dumps(schema))
    return copied


def _name(schema: Schema) -> str:
    return result_stub(schema).annotation


def _reject(schema: Schema, problems: list[str]) -> NoReturn:
    listed = "; ".join(problems[:_MAX_PROBLEMS])
    raise PlanError([Diagnostic(f"the output must be {_name(schema)}: {listed}")]) from None
