"""`foreplan chat`: a conversation at the terminal."""

from foreplan.cli import options
from foreplan.cli.agent_factory import create_running_agent
from foreplan.cli.conversation import Conversation
from foreplan.cli.option_groups import (
    ConversationOptions,
    LimitOptions,
    ModelOptions,
    PlannerOptions,
    PolicyOptions,
    StoreOptions,
    ToolOptions,
)
from foreplan.cli.output import command_output
from foreplan.cli.secret_inputs import read_inputs


def chat(
    tools: ToolOptions,
    model: ModelOptions,
    conversation: ConversationOptions,
    policy: PolicyOptions,
    limits: LimitOptions,
    planner: PlannerOptions,
    store: StoreOptions,
    inputs: options.Inputs = None,
    secrets: options.Secrets = None,
    record: options.RecordFile = None,
) -> None:
    """Talk to an agent that remembers earlier messages.

    Each message is a goal, and can use the results of earlier ones. The chat asks you for any
    approval, and /waiting asks again for those that you put off. Ctrl-C stops a message, and Ctrl-D
    or /quit ends the chat. Continue it later with --thread. If standard input is not a terminal,
    each of its lines is a message.

    Examples:
        foreplan chat --tools tools.py
        foreplan chat --tools tools.py --thread support-42
    """
    with command_output(as_json=False) as output:
        talk = Conversation(conversation, read_inputs(inputs, secrets), output, store)
        kwargs = policy.agent_kwargs()
        kwargs.update(limits=limits.to_limits(), watch=talk.watch)
        agent = create_running_agent(tools, model, planner, store, record, **kwargs)
        output.finish(talk.hold(agent), None, {})
