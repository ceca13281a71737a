"""Expressions: the parts of a graph step that the interpreter evaluates without calling a tool."""

from foreplan.plan.expressions.evaluator import Scope, evaluate
from foreplan.plan.expressions.syntax import Expr, ExpressionError

__all__ = ["Expr", "ExpressionError", "Scope", "evaluate"]
