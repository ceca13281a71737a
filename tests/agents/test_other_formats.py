"""Claude Code's sub-agents, and the rest of agent_framework's keys."""

import json
from pathlib import Path

import pytest
from support.turns import (
    NO_REFLECTION,
    ScriptedAgents,
    asking,
    call,
    final,
    lead,
    step,
    submit,
    write_agent,
)

from foreplan import Agent, tool
from foreplan.agents.files.parser import read_agent_file
from foreplan.errors import InputError
from foreplan.models import ModelSettings, Reply

READS, WRITES = ["Read", "mcp__git__log"], ["Bash", "Edit", "mcp__git__push"]
TOOLS = [
    tool(name=name, effect="read" if name in READS else "write")(lambda: None)
    for name in READS + WRITES
]


def write(head, body="You are lead.", name="lead.md"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    text = f"---\nname: lead\ndescription: Leads.\n{head}\n---\n{body}\n"
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def specs(head):
    return {spec.name: spec for spec in Agent.from_file(write(head), TOOLS).specs}


def hook(event, matcher):
    listed = [{"matcher": matcher, "hooks": [{"type": "command", "command": "./check"}]}]
    return f"tools: '*'\nhooks: {json.dumps({event: listed})}"


def test_a_sub_agent_loads_as_claude_code_writes_it(caplog):
    description = 'Use it when: a review is due.\n\n<example>\nuser: "Look"\n</example>'
    body = "Review.\n\n---\n\n## Format\n{{ item | upper }}\n\n---"
    head = f"name: lead\ndescription: {description}\ntools: Read, Grep, Task(a, b), mcp__a__b"
    Path("a.md").write_text(f"---\n{head}\nmodel: opus\ncolor: red\neffort: high\n---\n{body}")
    agent = Agent.from_file("a.md", TOOLS)
    read = agent.definition
    assert (read.description, read.instructions, read.template) == (description, body, None)
    assert (read.model, read.model_settings) == (None, ModelSettings(reasoning_effort="high"))
    assert [spec.name for spec in agent.specs] == ["Read"]
    assert "not given, and are left out: Grep, Task(a, b), mcp__a__b." in caplog.text


@pytest.mark.parametrize(
    ("head", "name", "rest", "is_template"),
    [
        ("", "a.md", "# Task\nFind {{thing}}.", True),
        ("", "a.md", "Begin with the oldest.", True),
        ("", "a.md", "```\n{{code}}\n```", True),
        ("", "a.md", "# Vue\nWrite `{{thing}}`.", False),
        ("", ".claude/agents/team/a.md", "Find {{thing}}.", False),
        ("color: red", "a.md", "Find {{thing}}.", False),
        ("color: red\nid: lead", "a.md", "Find {{thing}}.", True),
    ],
)
def test_a_rule_starts_a_template_only_where_one_is_meant(head, name, rest, is_template):
    read = read_agent_file(write(head, f"Lead.\n---\n{rest}", name))
    assert (bool(read.template), rest in read.instructions) == (is_template, not is_template)


def test_no_list_of_tools_means_none_and_is_noticed(caplog):
    assert specs("disallowedTools: Bash\nmcpServers: [git]") == {}
    assert "In Claude Code that means all, and here it means none" in caplog.text
    assert "`mcpServers` starts no server" in caplog.text


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("tools: Read Bash(*)", ["Read", "Bash"]),
        ("tools: Read, Bash(git log:*, Edit)", ["Read"]),
        ("tools: mcp__git", ["mcp__git__log", "mcp__git__push"]),
        ("allowedTools: [Read]", ["Read"]),
        ("tools: Read, Bash\nallowed-tools: Read, Edit", ["Read"]),
        ("tools: '*'\ndisallowedTools: bash(rm *), mcp__git", ["Read", "Edit"]),
        ("tools: mcp__*\ndisallowedTools: mcp__plugin_my_kit_git__push", ["mcp__git__log"]),
        *((f"tools: '*'\npermissionMode: {mode}", READS) for mode in ("plan", "dontAsk")),
        ("tools: '*'\ndisallowedTools: '[\"Bash\", \"Edit\"]'", [*READS, "mcp__git__push"]),
        ("tools: '*'\nisolation: worktree", READS),
        ("tools: '*'\nreadonly: true", READS),
        (hook("PreToolUse", "Bash|Edit"), [*READS, "mcp__git__push"]),
        (hook("PostToolUse", "mcp__git__.*"), ["Read", "Bash", "Edit"]),
        *((hook("PreToolUse", matcher), []) for matcher in ("*", "")),
        (hook("SessionStart", ""), READS + WRITES),
        ("tools: Read\nrequires_approval: false\nsandbox: false", ["Read"]),
    ],
)
def test_a_restriction_takes_tools_away(head, expected):
    assert list(specs(head)) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("default", WRITES), ("acceptEdits", ["Bash", "mcp__git__push"]), ("bypassPermissions", [])],
)
def test_a_permission_mode_has_writes_approved(mode, expected):
    found = specs(f"tools: '*'\npermissionMode: {mode}")
    assert [name for name, spec in found.items() if spec.approve] == expected


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (hook("Stop", ""), "line 5: a `Stop` hook can block"),
        ("permission: {bash: deny}", "line 4: `permission` looks like a restriction"),
        ("forbidden_paths: [.env]", "looks like a restriction"),
        *((key, "looks like") for key in ("disableTools: Bash", "allow_writes: false")),
        ("disabled: true", "switches this file off"),
        ("permissionMode: pln", "Did you mean `plan`"),
        ("disalowedTools: Bash", "Did you mean"),
        ("tools: All except Bash, Edit", "List the exceptions under `disallowedTools`"),
        ("disallowedTools: [Bash, Edit", "not valid YAML"),
        ("  disallowedTools: Bash", "line 4: not valid YAML"),
        ("color: red: dark\n  model: opus", "line 4: not valid YAML"),
        ("tool: Read", "Did you mean `tools`"),
        ("permissionMode: plan\nsubagents: [helper]", r"restricts `Bash`, .* helper\.md does not"),
        ("permissionMode: default\nsubagents: [helper]", "restricts `Bash`"),
        ("disallowedTools: Task\nsubagents: [helper]", "both lists and disallows `helper`"),
    ],
)
def test_a_restriction_that_cannot_be_honoured_is_refused(head, message):
    write_agent("helper", tools=["Bash"])
    with pytest.raises(InputError, match=message):
        specs(head)


@pytest.mark.parametrize("denied", ["mcp__my shop__pay", "mcp__my_shop", "mcp__my shop"])
def test_a_server_with_a_space_in_its_name_is_still_denied(denied):
    pay = tool(name="mcp__my shop__pay")(lambda: None)
    assert Agent.from_file(write("tools: mcp__my shop__pay"), [pay]).specs
    assert not Agent.from_file(write(f"tools: '*'\ndisallowedTools: {denied}"), [pay]).specs


def test_a_forked_skill_has_the_limits_of_its_agent():
    file = write("context: fork\nagent: Explore", name="notes/SKILL.md")
    assert Agent(TOOLS, skills=[file]).specs[-1].effect == "read"
    with pytest.raises(InputError, match=r"line 5: .* the agent `auditor`"):
        Agent(TOOLS, skills=[write("context: fork\nagent: auditor", name="notes/SKILL.md")])


def test_a_skill_with_two_lists_of_tools_has_those_on_both():
    file = write("allowed-tools: Read Bash\ntools: Read", name="notes/SKILL.md")
    assert Agent(TOOLS, skills=[file]).specs[-1].effect == "read"


async def test_a_sub_agent_that_only_a_person_may_start_waits_for_one():
    model = ScriptedAgents(lead=[final()])
    agent = Agent([], model, subagents=[write("disable-model-invocation: true")])
    run = await agent.execute("done = lead(goal='Go')")
    assert (run.status, model.requests) == ("waiting", {})
    assert (await agent.approve(run.id, "done")).status == "completed"


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("ask_user", {"question": "Which?"}),
        ("think", {"prompt": "Hm"}),
        ("subgoal", {"goal": "Go"}),
    ],
)
async def test_a_built_in_that_is_disallowed_is_not_called(office, name, args):
    write_agent("lead", disallowedTools=[name])
    model = ScriptedAgents(lead=[(call(name, **args), final())])
    assert (await lead(office, model).run("Go")).status == "completed"
    assert "you may not" in model.last_message("lead")


@pytest.mark.parametrize("keys", [{"disallowedTools": "think"}, {"permissionMode": "dontAsk"}])
async def test_a_subgoal_does_not_get_around_a_forbidden_built_in(office, keys):
    write_agent("lead", **keys)
    model = ScriptedAgents(lead=[(call("subgoal", goal="Ask me."), final())])
    assert (await lead(office, model).run("Go")).status == "completed"
    assert "you may not use `subgoal`" in model.last_message("lead")


def test_a_description_that_is_not_yaml_hides_no_later_key():
    text = "---\nname: a\ndescription: Use when: b\n  more\ntools: '*'\nmaxTurns: x\n---\nHi"
    Path("a.md").write_text(text)
    with pytest.raises(InputError, match="line 6: `maxTurns` must be a number"):
        Agent.from_file("a.md")


@pytest.mark.both_drivers
async def test_a_sub_agents_mode_and_turns_bind_its_run(office):
    write("tools: charge, price\npermissionMode: default\nmaxTurns: 1")
    model = ScriptedAgents(lead=[call("charge", amount=1), (call("price", id=2), final())])
    agent = Agent(office.agent().tools.values(), model, subagents=["lead.md"])
    run = await agent.execute("done = lead(goal='Pay')")
    assert (run.status, office.calls) == ("waiting", [])
    run = await agent.approve(run.id, "done/call1")
    assert (run.status, office.calls) == ("completed", [("charge", 1)])


@pytest.mark.both_drivers
@pytest.mark.parametrize("depth", [1, 2])
async def test_the_calls_of_a_subgoal_count_toward_max_turns(office, depth):
    write(f"tools: price\nmaxTurns: {depth + 2}")
    scripts = ["return subgoal('Look them up')"] * (depth - 1)
    scripts += ["return [price(n) for n in (1, 2, 3, 4)]"]

    class Model(ScriptedAgents):
        async def complete(self, request, on_text=None):
            if request.messages[0].content.startswith("You are lead"):
                return await super().complete(request)
            return Reply(scripts.pop(0) if scripts else "")

    model = Model(lead=[call("subgoal", goal="Price all"), (call("price", id=5), final())])
    run = await Agent.from_file("lead.md", [office.price], model).run("Go")
    assert (run.status, len(office.calls)) == ("completed", 2)


def test_skills_are_found_as_in_claude_code_and_a_missing_one_is_noticed(caplog):
    write("", name=".claude/skills/team/notes/SKILL.md")
    file = write("skills: team/notes, kit:gone", name=".claude/agents/review/lead.md")
    assert [spec.name for spec in Agent.from_file(file).specs] == ["notes"]
    assert "there is no skill `gone`" in caplog.text


@pytest.mark.parametrize(
    ("head", "sidecar", "expected"),
    [
        ("model: sonnet[1m]", None, None),
        ("model: claude-opus-5", None, None),
        ("model: ollama:small", None, "ollama:small"),
        ("id: a\nmodel: gpt-4o", None, "gpt-4o"),
        ("model: gpt-4o", {"provider": "openai"}, "openai:gpt-4o"),
        ("model: gpt-4o", {"provider": "ollama", "model": "big, small"}, "ollama:big"),
    ],
)
def test_a_model_is_read_from_either_file(head, sidecar, expected):
    if sidecar:
        Path("lead.json").write_text(json.dumps(sidecar))
    assert read_agent_file(write(head)).model == expected


def test_a_sidecars_settings_override_the_front_matters():
    Path("lead.json").write_text('{"temperature": 0.5, "reasoning_effort": "low"}')
    read = read_agent_file(write("temperature: 1\ncontext_tokens: 4096"))
    expected = ModelSettings(temperature=0.5, reasoning_effort="low", context_tokens=4096)
    assert read.model_settings == expected


def test_a_behavior_is_refused():
    write_agent("lead", response_mode="text", terminal_tools=[])
    Path("lead.json").write_text('{"behaviors": []}')
    assert Agent.from_file("lead.md").specs == []
    Path("lead.json").write_text('{"behaviors": ["guards.Input"]}')
    with pytest.raises(InputError, match=r"lead\.json, line 1: .*cannot run here"):
        Agent.from_file("lead.md")


@pytest.mark.parametrize("name", ["charge", "submit"])
async def test_a_terminal_tool_ends_the_run_and_is_not_called(office, name):
    write_agent("lead", tools=["price", name], terminal_tools=[name])
    together = {"kind": "parallel", "calls": [call("price", id=1), call(name, amount=5)]}
    run = await lead(office, ScriptedAgents(lead=[(together, call(name, amount=5))])).run("Go")
    assert (run.message, run.response, office.calls) == ('{"amount": 5}', {"amount": 5}, [])


@pytest.mark.parametrize(
    ("planning", "question"),
    [
        (False, asking("Which?")),
        (False, asking("Which?", "callback_to_caller")),
        (False, call("ask_user", question="Which?")),
        (NO_REFLECTION, submit(step("a", "ask_user", question="Which?"))),
        (
            NO_REFLECTION,
            submit(
                {"id": "a", "kind": "callback", "intent": "policy_or_approval", "message": "Yes?"}
            ),
        ),
    ],
)
async def test_an_agent_that_may_not_ask_does_not(office, planning, question):
    write_agent("lead", planning=planning)
    Path("lead.json").write_text('{"can_query_caller": false, "can_use_host_interaction": false}')
    model = ScriptedAgents(lead=[(question, final())])
    assert (await lead(office, model).run("Go")).status == "completed"
    assert "may not ask a person" in model.last_message("lead")


async def test_a_question_passes_over_a_caller_that_may_not_be_asked(office):
    write_agent("lead", subagents=["helper"])
    write_agent("helper")
    Path("helper.json").write_text('{"can_query_caller": false}')
    delegation = {"kind": "call_subagent", "subagent_id": "helper", "parameters": {"goal": "Go"}}
    model = ScriptedAgents(lead=[delegation], helper=[asking("Which?", "callback_to_caller")])
    run = await lead(office, model).run("Go")
    assert ([q.text for q in run.questions], len(model.requests["lead"])) == (["Which?"], 1)
