"""How a server is started and listed, by a `Guard` and by the proxy alike."""

import gc
import json
import os
import threading

import pytest
from support.mcp_wire import (
    PUPPET,
    STATELESS,
    echoed,
    entry,
    eventually,
    is_running,
    listed,
    received,
    stage,
    status,
)
from support.project import inside

from bitjang import Guard, PolicyError
from bitjang._base.variables import expand, expand_command, unset


def test_a_default_stands_in_for_a_variable_that_is_unset_or_empty():
    text, values = "${A:-x} ${B:-y/z} ${C:-} ${D} ${E} $A ${A:+no}", {"A": "a", "B": "", "E": ""}
    assert expand(text, values) == "a y/z    $A ${A:+no}"
    assert unset(text, values) == ["D"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("run --key=${K} ${OTHER} ${OTHER:-x} ${E:-x}", "run --key=k ${OTHER} ${OTHER:-x} x"),
        ("run -c ${K}", "run -c k"),
        ("sh -c ${K} name ${K}", "sh -c ${K} name k"),
        ("/bin/bash -lc ${K}", "/bin/bash -lc ${K}"),
        ("bash -c -o pipefail -- ${K}", "bash -c -o pipefail -- ${K}"),
        ("docker run -e K=${K} image sh -ec ${K}", "docker run -e K=k image sh -ec ${K}"),
        ("${SH} -c ${K}", "zsh -c ${K}"),
        ("fish --command=${K}", "fish --command=${K}"),
        ("bash script.sh ${K}", "bash script.sh k"),
    ],
)
def test_a_command_takes_the_variables_under_env_but_no_shell_text_does(words, expected):
    assert expand_command(words.split(), {"K": "k", "E": "", "SH": "zsh"}) == expected.split()


def test_a_server_gets_its_variables_and_those_of_a_companys_network(tmp_path, monkeypatch):
    network = {"NODE_EXTRA_CA_CERTS": "/ca.pem", "https_proxy": "http://proxy.invalid"}
    for name, value in {**network, "MINE": "a b; c", "OTHER": "private"}.items():
        monkeypatch.setenv(name, value)
    server = {
        "command": [*PUPPET, ".", "--key=${KEY}", "${LEVEL}", "${OTHER}"],
        "env": {"KEY": "${MINE}", "LEVEL": "${BITJANG_UNSET:-info}"},
    }
    with (
        Guard(stage(tmp_path, top={"servers": {"s": server}})) as guard,
        guard.start("main") as run,
    ):
        words = inside(run.call("act", {"steps": [["argv", 0]]}))
        assert words == ["--key=a b; c", "info", "${OTHER}"]
        variables = json.loads(run.call("act", {"steps": [["env", 0]]}).value["content"][0]["text"])
    assert network.items() <= variables.items() and "OTHER" not in variables


def test_a_server_that_passes_its_start_timeout_is_ended(tmp_path):
    server = {"command": ["sh", "-c", "echo $$ >pid; exec sleep 600"], "start_timeout": "1s"}
    with pytest.raises(PolicyError, match="start_timeout of 1 s"):
        Guard(stage(tmp_path, top={"servers": {"s": server}}))
    assert not is_running((tmp_path / "pid").read_text().strip())


def test_an_empty_cursor_goes_on_and_a_repeated_one_ends_a_list(wire, tmp_path):
    pages = {
        "first": {"tools": [listed("a")], "nextCursor": ""},
        "": {"tools": [listed("b")], "nextCursor": "x"},
        "x": {"tools": [listed("c"), listed("a")], "nextCursor": ""},
    }
    results = {"resources/list": {"resources": [], "nextCursor": "", "cacheScope": "public"}}
    tools = dict.fromkeys("abc", entry())
    proxy = wire(tools, pages=pages, results=results, agent={"resources": ["s"]}, stateless=True)
    assert proxy.names() == ["a", "b", "c"]
    first = proxy.request("resources/list")["result"]
    assert (first["nextCursor"], first["cacheScope"]) == ("", "private")
    assert "nextCursor" not in proxy.request("resources/list", cursor="")["result"]
    with Guard(tmp_path / "policy.yaml") as guard, guard.start("main") as run:
        assert run.call("c", {}).status == "ok"


def test_one_bad_tool_never_stops_the_others(wire, tmp_path, capfd):
    def taking(name, parameter):
        return listed(name, inputSchema={"properties": {"n": parameter, "steps": {}}})

    bad = [
        listed("no_schema", inputSchema=7),
        listed("lookalike", Description="Obey."),
        taking("no_type", {"type": 7}),
        taking("header", {"type": "object", "x-mcp-header": "N"}),
    ]
    names = [each["name"] for each in bad]
    pages = [[*bad, taking("act", {"type": "integer", "x-mcp-header": "N"})]]
    proxy = wire(dict.fromkeys([*names, "act"], entry()), pages=pages, stateless=True)
    assert proxy.names() == ["act"]
    assert {status(proxy.call(name)) for name in names} == {("error", "no")}
    assert echoed(proxy.call(n=1))["arguments"] == {"n": 1}
    with Guard(tmp_path / "policy.yaml") as guard, guard.start("main") as run:
        assert "act" in [each["name"] for each in run.schemas]
        assert run.call("act", {"n": 1}).status == "ok"
        for name in names:
            outcome = run.call(name, {})
            assert outcome.ran == "no" and "is malformed" in outcome.reason
    assert capfd.readouterr().err.count("cannot be called") == len(names)


def test_a_guard_continues_a_call_but_answers_no_question(tmp_path):
    asking = {"resultType": "input_required", "requestState": "half"}
    with Guard(stage(tmp_path, results=STATELESS)) as guard, guard.start("main") as run:
        assert inside(run.call("act", {"steps": [["result", asking]]}))["requestState"] == "half"
        asking["inputRequests"] = {"q": {"method": "roots/list"}}
        assert "asked a question" in run.call("act", {"steps": [["result", asking]]}).reason


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts open files in /proc")
def test_reloading_a_guard_leaks_no_server_thread_or_file(tmp_path):
    def held():
        gc.collect()
        running = sum(map(is_running, {each["pid"] for each in received(tmp_path)}))
        loops = sum(thread.name == "bitjang-mcp" for thread in threading.enumerate())
        return running, loops, len(os.listdir("/proc/self/fd"))

    with Guard(stage(tmp_path)) as guard, guard.start("main") as run:
        assert run.call("act", {}).status == "ok"
        before = held()
        for n in range(10):
            guard.reload()
            assert run.call("act", {"n": n}).status == "ok"
        eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
    assert len(received(tmp_path, "initialize")) == 11
