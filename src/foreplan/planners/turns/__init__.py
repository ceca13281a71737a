"""Turn-by-turn control of a run by its model, as agent files and the tool loop use it.

In each turn the model is shown what has happened since its last one, and replies with one JSON
decision: submit or amend a plan, call tools, continue, ask a question, or finish. `turn` builds the
prompt and runs the exchange, `decisions` parses and validates the reply, and `grammar` constrains
it on servers that support grammars.
"""

from foreplan.planners.turns.decisions import ResponseType
from foreplan.planners.turns.turn import TurnSettings, take_turn

__all__ = ["ResponseType", "TurnSettings", "take_turn"]
