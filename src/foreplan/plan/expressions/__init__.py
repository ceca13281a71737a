"""The pure part of the plan language: its syntax, its values and its evaluator."""

from foreplan.plan.expressions.evaluator import Scope, evaluate
from foreplan.plan.expressions.syntax import Expr
from foreplan.plan.expressions.values import ExpressionError, as_text

__all__ = ["Expr", "ExpressionError", "Scope", "as_text", "evaluate"]
