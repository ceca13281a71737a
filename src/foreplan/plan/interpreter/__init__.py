"""A deterministic, sandboxed interpreter for the Python that plans are written in.

Theory of operation
-------------------
Plan text never reaches `exec`. The `compiler` package takes its syntax tree through three passes:

1. `unsupported` lists the constructs that are not supported, before anything runs.
2. `scopes` resolves each name to the function or comprehension that owns it.
3. `statements` and `expressions` do closure compilation: each node becomes a Python closure that
   takes a frame. `program` has the entry points that run them.

The closures work on real Python objects, so results and error messages are CPython's own. Three
rules keep that safe:

- *Allow-lists.* A plan gets a native object only from a table: `stdlib.methods` for each type's
  attributes, and `stdlib.library` for built-ins and modules. No table has an underscore name.
- *Proxies.* Functions, classes, modules, iterators (`objects`) and sets (`sets`) are wrapped. A
  plan cannot patch a proxy, see its address, or observe the hash seed through it.
- *Fuel.* Native code cannot be interrupted, so each table entry names a guard (`stdlib.guards`)
  that charges the run (`run`) for the work before it starts, against the limits in `bounds`. The
  guard is part of the function, so it also applies when that is passed as a callback.

The interpreter is synchronous and does no I/O. Tool calls, the clock and printing go through a
`Host`, and `transfer` copies the values that enter and leave.
"""

from foreplan.plan.interpreter.compiler.unsupported import find_unsupported
from foreplan.plan.interpreter.errors import (
    BoundExceeded,
    OutOfTime,
    PlanRuntimeError,
    line_of,
    tool_error,
)
from foreplan.plan.interpreter.functions import Returned
from foreplan.plan.interpreter.program import Expression, Program
from foreplan.plan.interpreter.run import Host
from foreplan.plan.interpreter.stdlib.library import MODULES, PREDEFINED
from foreplan.plan.interpreter.stdlib.methods import METHOD_NAMES, MUTATING_NAMES
from foreplan.plan.interpreter.transfer import SharedValues, export_value, import_value

__all__ = [
    "METHOD_NAMES",
    "MODULES",
    "MUTATING_NAMES",
    "PREDEFINED",
    "BoundExceeded",
    "Expression",
    "Host",
    "OutOfTime",
    "PlanRuntimeError",
    "Program",
    "Returned",
    "SharedValues",
    "export_value",
    "find_unsupported",
    "import_value",
    "line_of",
    "tool_error",
]
