import asyncio
import gc
import os
import signal
from collections import defaultdict
from dataclasses import replace
from functools import cache
from inspect import iscoroutinefunction
from itertools import count

import pytest
import typer.main
from support.depot import Clock, Depot
from support.office import Office
from support.servers import Server
from support.temporal import Queue, dev_server

from foreplan.planners import GraphPlanner
from foreplan.tools.redaction import find_ambient_credentials

SECRET_VARIABLES = {found.name.partition(".")[0] for found in find_ambient_credentials(os.environ)}


def pytest_addoption(parser):
    parser.addoption("--plans", type=int, default=100, help="random plans in the simulation")
    parser.addoption("--kills", type=int, default=20, help="times that a real process is killed")
    parser.addoption("--all-problems", action="store_true", help="all of the IPC sample")


def pytest_configure():
    """Restore SIGINT, which a shell's background job and its child processes would ignore."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart():
    """Collect garbage less often, also while the tests are imported."""
    gc.set_threshold(50_000, 20, 20)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Keep every fifth Temporal case of a sampled test, and move the long tests to the front."""
    numbers = defaultdict(count)
    for item in items:
        is_sampled = item.get_closest_marker("sampled_on_temporal")
        is_optional = is_sampled and item.callspec.params["driver"] == "temporal"
        if is_optional and next(numbers[item.function]) % 5:
            item.add_marker("sweep")
    # A long test has its own time limit. At the end it would leave the other workers idle.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_collection_finish():
    """Keep the garbage collector from scanning every imported module again and again."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def commands_built_once():
    """`CliRunner` would build all the commands for each call, which takes longer than most run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("typer.testing._get_command", cache(typer.main.get_command))
        yield


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Hide the developer's keys and settings, and keep files out of the checkout."""
    for name in os.environ.keys() - {"FOREPLAN_CACHE", "TEMPORAL_CLI"}:
        if name.startswith(("FOREPLAN_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "TEMPORAL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("FOREPLAN_OAUTH_DIR", str(tmp_path / "oauth"))
    monkeypatch.delenv("BROWSER", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_real_model(request, monkeypatch, tmp_path):
    def refuse(repository, *args, **kwargs):
        pytest.fail(f"a test that is not marked live asked the hub for {repository}")

    if not request.node.get_closest_marker("live"):
        for name in SECRET_VARIABLES:  # with any secret known, a stream holds its last word back
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("FOREPLAN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.list_repo_files", refuse)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr("foreplan.models.transport._RETRY_DELAYS", (0, 0))
    servers = []

    def start(respond):
        servers.append(Server(respond))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def provider_keys(isolated, monkeypatch, tmp_path):
    """Give every provider a dummy key, so that no SDK looks for the developer's own."""
    providers = "OPENAI ANTHROPIC AZURE_OPENAI GOOGLE GROQ MISTRAL OPENROUTER DEEPSEEK XAI CO"
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GEMINI_", "GOOGLE_", "VLLM_", "LITELLM_")):
            monkeypatch.delenv(name)
    providers += " PYDANTIC_AI_GATEWAY"
    keys = {f"{name}_API_KEY": f"dummy-{name.lower()}-key" for name in providers.split()}
    keys |= {"HF_TOKEN": "dummy-hf-key", "AWS_ACCESS_KEY_ID": "dummy-aws-key"}
    settings = {
        "AWS_SECRET_ACCESS_KEY": "dummy-aws-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "NO_GCE_CHECK": "true",
    }
    for name, value in (keys | settings).items():
        monkeypatch.setenv(name, value)
    return keys


@pytest.fixture
def office():
    return Office()


@pytest.fixture
def depot():
    return Depot()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("foreplan.store.Journal.now", lambda journal: clock.now())
    return clock


@pytest.fixture
async def skip_time(monkeypatch):
    """Return a function that moves the event loop's clock ahead by some seconds."""
    loop, skipped = asyncio.get_running_loop(), []
    time = loop.time
    monkeypatch.setattr(loop, "time", lambda: time() + sum(skipped))
    return skipped.append


@pytest.fixture(autouse=True)
def patient_trials(monkeypatch):
    """Have a trial wait for its reads, which can take over a second on a busy machine."""
    monkeypatch.setattr("foreplan.planners.trial_feedback._PATIENCE_SECONDS", 60)


@pytest.fixture
def without_trials(monkeypatch):
    """Have the default planner skip its trial, so that a failing plan reaches the reviser."""
    plan = GraphPlanner.plan
    monkeypatch.setattr(
        GraphPlanner, "plan", lambda self, brief: plan(self, replace(brief, try_plan=None))
    )


@pytest.fixture(scope="session")
def temporal_address():
    with dev_server() as address:
        yield address


@pytest.fixture
async def queue(temporal_address):
    queue = Queue(temporal_address)
    yield queue
    await queue.close()


@pytest.fixture(autouse=True)
def driver(request, monkeypatch, isolated):
    if (name := getattr(request, "param", "local")) == "temporal":
        request.getfixturevalue("queue").use_by_default(monkeypatch)
    return name


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if marked("both_drivers") and not marked("local") and iscoroutinefunction(metafunc.function):
        metafunc.parametrize("driver", ["local", "temporal"], indirect=True)
