"""Workers and the life of the application: its imports, its forks and its death."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import worker_tools as tools
from support.processes import (
    KINDS,
    descendants,
    eventually,
    isolate,
    servers,
    sleepers,
    table,
    unique_seconds,
)
from support.project import Project, read, write

from bitjang import PolicyError


@pytest.fixture(params=KINDS)
def isolation(request, monkeypatch):
    return isolate(request.param, monkeypatch)


class Shop:
    def method(self):
        return 1


def test_a_function_without_an_importable_name_is_refused_with_the_reason(project):
    def closure():
        return 1

    anonymous = lambda: 1  # noqa: E731
    anonymous.__name__ = "anonymous"
    entry = read(isolation="process")
    with pytest.raises(PolicyError) as refusal:
        project.guard({function: dict(entry) for function in (closure, anonymous, Shop().method)})
    messages = "\n".join(map(str, refusal.value.problems))
    assert all(why in messages for why in ("closure", "lambda", "bound method"))
    assert all(problem.line and problem.suggestion for problem in refusal.value.problems)


def test_a_function_of_the_main_script_is_refused(project):
    output = project.python("""
        from bitjang import Guard, PolicyError
        def tool(): pass
        entry = {"effect": "read", "timeout": "1s", "isolation": "process"}
        agents = {"main": {"tools": ["tool"]}}
        try:
            Guard({"version": 1, "tools": {"tool": entry}, "agents": agents}, [tool])
        except PolicyError as error:
            print(error)
    """)
    assert "defined in __main__" in output


def test_two_policies_may_each_have_a_module_of_one_name(tmp_path, isolation):
    with Project(tmp_path / "one") as one, Project(tmp_path / "two") as two:
        runs = []
        for project in (one, two):
            source = f"""
                from pydantic import BaseModel
                class Order(BaseModel):
                    size: int
                def which(order: Order):
                    return [{project.folder.name!r}, type(order) is Order, order.size]
            """
            project.file("twin_tools.py", source)
            entry = read("order", function="twin_tools:which", isolation=isolation)
            runs.append(project.start({"which": entry}))
        results = [run.call("which", {"order": {"size": 2}}).unwrap() for run in runs]
    assert results == [["one", True, 2], ["two", True, 2]]


def test_a_decorated_tool_runs_in_a_worker(project, isolation):
    source = f"""
        import os
        from bitjang import safe_tool
        @safe_tool(effect="read", timeout="20s", isolation={isolation!r})
        def where():
            return os.getpid()
    """
    project.file("decorated.py", source)
    code = "import decorated, os; print(decorated.where().unwrap() != os.getpid())"
    assert project.python(code) == "True"


def in_workers_only(project, name, statement, isolation):
    source = f"""
        import os, subprocess, sys, time
        if sys.flags.no_site:
            {statement}
        def tool():
            return "ran"
    """
    project.file(f"{name}.py", source)
    return {"tool": write(function=f"{name}:tool", isolation=isolation, timeout="1s")}


def test_a_slow_import_does_not_count_against_the_tool(project, isolation):
    run = project.start(in_workers_only(project, "slow_import", "time.sleep(1.1)", isolation))
    assert run.call("tool", {}).unwrap() == "ran"


def test_an_import_that_fails_is_a_tool_that_did_not_run(project, isolation):
    run = project.start(in_workers_only(project, "bad_import", "1 / 0", isolation))
    outcome = run.call("tool", {})
    assert (outcome.status, outcome.ran) == ("error", "no")
    assert "ZeroDivisionError" in outcome.reason


@pytest.mark.parametrize("moment", ["import", "call"])
def test_nothing_outlives_an_application_that_is_killed(project, isolation, moment):
    seconds = unique_seconds()
    detach = isolation == "sandbox" and moment == "call"
    hang = f"subprocess.run(['sleep', {seconds!r}], start_new_session={detach})"
    entries = in_workers_only(project, "hanging", hang if moment == "import" else "pass", isolation)
    source = project.folder / "hanging.py"
    source.write_text(source.read_text().replace('return "ran"', hang))
    entries["tool"]["timeout"] = "60s"
    project.guard(entries).close()
    application = project.spawn("""
        from bitjang import Guard
        Guard("policy.yaml").start("main").call("tool", {})
    """)
    eventually(lambda: sleepers(seconds))
    started = set(descendants(application.pid))
    application.kill()
    eventually(lambda: not started & set(table()))


def test_a_forked_child_gets_workers_of_its_own_and_keeps_none_of_its_parents(project, isolation):
    project.file("forked.py", "def add(a: int, b: int): return a + b")
    project.guard({"add": read("a", "b", function="forked:add", isolation=isolation)}).close()
    application = project.spawn("""
        import os, sys, time
        from bitjang import Guard
        guard = Guard("policy.yaml")
        add = lambda a: guard.start("main").call("add", {"a": a, "b": 1}).unwrap()
        add(0)
        if os.fork() == 0:
            print(add(1))
            sys.exit()
        os.wait()
        print(add(2))
        if (child := os.fork()) == 0:
            while os.path.exists("policy.yaml"):
                time.sleep(0.05)
            os._exit(0)
        print(child)
        time.sleep(60)
    """)
    project.callback(project.policy.unlink)
    second, third, child = (int(application.stdout.readline()) for _ in range(3))
    assert (second, third) == (2, 3)
    started = set(descendants(application.pid)) - {child}
    application.kill()
    eventually(lambda: not started & set(table()))
    assert child in table()


def test_a_process_tool_has_the_applications_environment_and_folder(project, monkeypatch):
    monkeypatch.setenv("BITJANG_TEST_VALUE", "seen")
    entries = {tools.variable: read("name"), tools.read_text: read("path")}
    run = project.start({tool: e | {"isolation": "process"} for tool, e in entries.items()})
    assert run.call("variable", {"name": "BITJANG_TEST_VALUE"}).unwrap() == "seen"
    monkeypatch.chdir(project.file("notes/a.txt", "here").parent)
    assert run.call("read_text", {"path": "a.txt"}).unwrap() == "here"


def test_nothing_for_linux_is_imported_until_a_sandbox_is_asked_for(project):
    project.file("plain.py", "def tool(): return 1")
    project.guard({"tool": read(function="plain:tool", isolation="process")}).close()
    output = project.python("""
        import sys
        from bitjang import Guard
        assert Guard("policy.yaml").start("main").call("tool", {}).unwrap() == 1
        print([name for name in sys.modules if name.endswith(("linux", "seccomp", "landlockpy"))])
    """)
    assert output == "[]"


def test_the_loop_runs_while_a_fork_server_starts(project, isolation, monkeypatch):
    run = project.start({tools.add: read("a", "b", isolation=isolation, retries=0)})
    popen, turned = subprocess.Popen, threading.Event()

    def slow_popen(*args, **named):
        loop.call_soon_threadsafe(turned.set)
        assert turned.wait(10)
        return popen(*args, **named)

    monkeypatch.setattr(subprocess, "Popen", slow_popen)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        assert runner.run(run.acall("add", {"a": 1, "b": 2})).unwrap() == 3


def test_an_interpreter_that_does_not_start_is_named(project, monkeypatch):
    run = project.start({tools.add: write("a", "b", isolation="process")})
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    outcome = run.call("add", {"a": 1, "b": 2})
    assert (outcome.status, outcome.ran) == ("error", "no")
    assert "/no/such/python" in outcome.reason


def test_a_call_that_waits_for_its_worker_does_not_run_once_the_guard_is_closed(project, isolation):
    seconds, marker = unique_seconds(), project.folder / "imported"
    once = f"os.path.exists({str(marker)!r}) or os.system('touch {marker}; sleep {seconds}')"
    before, guard = servers(), project.guard(in_workers_only(project, "closing", once, isolation))
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(guard.start("main").call, "tool", {})
        eventually(lambda: sleepers(seconds))
        guard.close()
    assert (call.result().status, call.result().ran) == ("error", "no")
    assert not servers() - before


def test_a_tool_inherits_neither_blocked_signals_nor_the_servers_priority(project, isolation):
    source = """
        import os, signal
        def tool():
            policy = os.sched_getscheduler(0) if hasattr(os, "sched_getscheduler") else 0
            return [len(signal.pthread_sigmask(signal.SIG_BLOCK, [])), policy]
    """
    namespace = {}
    exec(project.file("inherits.py", source).read_text(), namespace)
    run = project.start({"tool": read(function="inherits:tool", isolation=isolation)})
    with ThreadPoolExecutor(1) as thread:
        thread.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGTERM])
        assert thread.submit(run.call, "tool", {}).result().unwrap() == namespace["tool"]()
