"""gevent and event loops other than asyncio are refused by name, before anything is recorded."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
import trio
from support import frameworks
from support.project import write

from bitjang import BitjangError, safe_tool
from bitjang.adapters.messages import aanswer
from bitjang.agent import arun_agent
from bitjang.testing import ScriptedModel

# Patching cannot be undone, so gevent runs in a process of its own. `attempt` notes how an entry
# point was refused.
PRELUDE = f"""
import json, pathlib, sys, warnings
from gevent import monkey
sys.path.append({str(Path(__file__).parents[1])!r})
warnings.simplefilter("ignore", monkey.MonkeyPatchWarning)

def pay():
    pathlib.Path("paid").touch()

def attempt(name, function):
    from bitjang import BitjangError
    try:
        function()
        print(json.dumps([name, "ran", ""]))
    except BitjangError as error:
        print(json.dumps([name, type(error).__name__, str(error)]))
"""


@pytest.fixture
def with_gevent(project):
    """Runs lines of code beside a policy, and returns {name: (exception, message)}."""
    policy = {"version": 1, "tools": {"pay": write()}, "agents": {"main": {"tools": ["pay"]}}}
    project.file("policy.yaml", json.dumps(policy))

    def run(*lines):
        printed = project.python("\n".join([PRELUDE, *lines])).splitlines()
        return {name: (kind, message) for name, kind, message in map(json.loads, printed)}

    return run


def assert_refused_gevent(project, attempts, count):
    assert len(attempts) == count
    assert {name: "gevent" in message for name, (_, message) in attempts.items()} == dict.fromkeys(
        attempts, True
    )
    assert not (project.folder / "paid").exists()
    assert project.records(None) == []


@pytest.mark.parametrize(
    "patch", ["patch_all", "patch_thread", "patch_socket", "patch_os", "patch_select"]
)
def test_no_guard_is_made_once_gevent_has_patched(project, with_gevent, patch):
    attempts = with_gevent(
        f"monkey.{patch}()",
        "from bitjang import Guard, safe_tool",
        "attempt('Guard', lambda: Guard('policy.yaml', [pay]))",
        "attempt('safe_tool', lambda: safe_tool(effect='write', timeout='20s')(pay))",
    )
    assert_refused_gevent(project, attempts, 2)
    assert {kind for kind, _ in attempts.values()} == {"PolicyError"}


def test_no_run_starts_if_gevent_patches_after_the_guard_is_made(project, with_gevent):
    attempts = with_gevent(
        "from bitjang import Guard, safe_tool",
        "guard = Guard('policy.yaml', [pay])",
        "guarded = safe_tool(effect='write', timeout='20s')(pay)",
        "monkey.patch_all()",
        "attempt('start', lambda: guard.start('main'))",
        "attempt('named start', lambda: guard.start('main', id='named'))",
        "attempt('safe_tool', guarded)",
    )
    assert_refused_gevent(project, attempts, 3)


def test_every_adapter_refuses_gevent_whenever_it_patches(project, with_gevent):
    attempts = with_gevent(
        "from support.frameworks import FRAMEWORKS, Script",
        "each = {name: it for name, it in FRAMEWORKS.items() if not it.asynchronous}",
        "early = {name: it.guard('policy.yaml', 'main') for name, it in each.items()}",
        "monkey.patch_all(aggressive=False)",
        "for name, it in each.items():",
        "    attempt(f'making {name}', lambda: it.guard('policy.yaml', 'main'))",
        "    script = Script(('pay', {}, 'c1'))",
        "    attempt(f'running {name}', lambda: it.run(early[name], [pay], script))",
    )
    assert_refused_gevent(project, attempts, len(frameworks.FRAMEWORKS))


def test_gevent_that_has_patched_nothing_is_not_refused(project, with_gevent):
    attempts = with_gevent(
        "from bitjang import Guard",
        "guard = Guard('policy.yaml', [pay])",
        "attempt('call', lambda: guard.start('main').call('pay', {}).unwrap())",
    )
    assert attempts == {"call": ("ran", "")}
    assert (project.folder / "paid").exists()


def under_trio(coroutine):
    async def main():
        return await coroutine

    return trio.run(main)


def under_trio_as_asyncios_guest(coroutine):
    async def main():
        return await coroutine

    async def host():
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        return await done

    return asyncio.run(host()).unwrap()


def under_anyio_on_asyncio(coroutine):
    async def main():
        return await coroutine

    return anyio.run(main, backend="asyncio")


RESPONSE = {
    "content": [{"type": "tool_use", "id": "c1", "name": "pay", "input": {}}],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
ENTRY_POINTS = {
    "acall": lambda run, _: run.acall("pay", {}),
    "acall_batch": lambda run, _: run.acall_batch([("pay", {}, "c1")]),
    "arun_agent": lambda run, _: arun_agent(run, ScriptedModel([("pay", {}), "Done."])),
    "aanswer": lambda run, _: aanswer(run, RESPONSE),
    "safe_tool": lambda _, guarded: guarded(),
}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay():
        paid.append(1)

    return pay


@pytest.fixture(params=ENTRY_POINTS)
def payment(request, project, pay):
    """A coroutine that pays once, through one of the async entry points."""
    run = project.start({pay: write()}, prompt="Pay.")
    guarded = safe_tool(audit=project.audit, **write())(pay)
    return ENTRY_POINTS[request.param](run, guarded)


@pytest.mark.parametrize("run", [under_trio, under_trio_as_asyncios_guest])
def test_trio_is_refused_by_name(project, payment, paid, run):
    before = project.records(None)
    with pytest.raises(BitjangError, match="trio") as refusal:
        run(payment)
    assert isinstance(refusal.value, RuntimeError)
    assert (paid, project.records(None)) == ([], before)


def test_an_unknown_event_loop_is_refused(project, payment, paid):
    before = project.records(None)
    with pytest.raises(BitjangError, match="another event loop"):
        payment.send(None)
    assert (paid, project.records(None)) == ([], before)


def test_anyio_on_asyncio_works(payment, paid):
    under_anyio_on_asyncio(payment)
    assert paid == [1]


# LangChain and LangGraph need asyncio themselves, and fail before they reach the adapter.
@pytest.mark.parametrize("name", ["PydanticAI", "OpenAIAgents", "Anthropic"])
def test_an_adapter_refuses_trio_by_name(project, pay, paid, monkeypatch, name):
    framework = frameworks.FRAMEWORKS[f"{name}-async"]
    monkeypatch.setattr(frameworks, "asyncio", SimpleNamespace(run=under_trio))
    policy = {"version": 1, "tools": {"pay": write()}, "agents": {"main": {"tools": ["pay"]}}}
    project.file("policy.yaml", json.dumps(policy))
    with (
        framework.guard(project.policy, "main") as guard,
        pytest.raises(BitjangError, match="trio"),
    ):
        framework.run(guard, [pay], frameworks.Script(("pay", {}, "c1")))
    assert (paid, project.records(None)) == ([], [])
