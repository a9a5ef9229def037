"""A server at a URL that misbehaves."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.mcp import records
from support.mcp_wire import HELLO, entry, eventually, listed, stage, status, text

from bitjang import Guard
from bitjang._upstream.messages import MAX_MESSAGE_BYTES

JSON = {"Content-Type": "application/json"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        site, method = self.server, message["method"]
        results = {"initialize": HELLO, "tools/list": {"tools": [listed(), listed("other")]}}
        result = results.get(method, text("ok"))
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode()
        if method != "initialize" and self.headers["Mcp-Session-Id"] != site.session:
            self.answer(404)
        elif "id" not in message:
            self.answer(202)
        elif method == "tools/call":
            site.calls += 1
            # With no answer, the socket is closed.
            spoil = site.spoil if message["params"]["name"] == "act" else site.other
            if answer := spoil(body):
                self.answer(*answer)
        else:
            self.answer(200, JSON | {"Mcp-Session-Id": site.session}, body)

    def do_GET(self):
        self.answer(405)

    do_DELETE = do_GET

    def answer(self, code, headers=None, body=b""):
        self.send_response(code)
        for header in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session, server.calls, server.spoil = "first", 0, lambda body: (200, JSON, body)
        server.top = {"servers": {"s": {"url": f"http://127.0.0.1:{server.server_port}/mcp"}}}
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def error_for(body, code, **fields):
    error = {"error": {"code": code, "message": "no"}, "id": json.loads(body)["id"], **fields}
    return json.dumps({"jsonrpc": "2.0", **error}).encode()


@pytest.fixture(params=["guard", "proxy"])
def start(request, site, tmp_path, attach):
    """Starts an entry point. It gives `call(name, n)`, which begins a call and gives its `end()`.

    That waits for the call, and gives its result record.
    """

    def record_of(n):
        return [each for each in records(tmp_path) if each["args"] == {"n": n}][-1]

    def start(tools):
        policy = stage(tmp_path, tools, top=site.top)
        if request.param == "guard":
            run = stack.enter_context(stack.enter_context(Guard(policy)).start("main"))
            pool = stack.enter_context(ThreadPoolExecutor())
        else:
            proxy = attach()

        def call(name, n):
            if request.param == "guard":
                wait = pool.submit(run.call, name, {"n": n}).result
            else:
                id = proxy.begin("tools/call", name=name, arguments={"n": n})
                wait = partial(proxy.reply_to, id)
            return lambda: (wait(), record_of(n))[1]

        return call

    with ExitStack() as stack:
        yield start


def test_a_session_that_expired_while_idle_costs_no_call(wire, site):
    proxy = wire({"act": entry("write")}, top=site.top)
    assert proxy.names() == ["act"]
    site.session = "second"
    assert proxy.call()["result"] == text("ok")
    site.session = "third"
    assert proxy.names() == ["act"]
    assert site.calls == 1


def test_a_write_that_gets_no_usable_answer_is_not_repeated(wire, site):
    padding = b" " * MAX_MESSAGE_BYTES
    answers = [
        lambda body: (202,),
        lambda body: (200, {"Content-Type": "text/html"}, b"<p>Queued</p>"),
        lambda body: (200, JSON, body[:-9]),
        lambda body: (502,),
        lambda body: (500, JSON, error_for(body, -32602)),
        lambda body: (409,),
        lambda body: (303, {"Location": "/done"}),
        lambda body: None,
        lambda body: (200, JSON, body + padding),
        lambda body: (200, JSON | {"Content-Encoding": "gzip"}, gzip.compress(body + padding)),
    ]
    proxy = wire({"act": entry("write", identity=["n"])}, top=site.top)
    for n, answer in enumerate(answers):
        site.spoil = answer
        proxy.call(n=n)
        record = proxy.records()[-1]
        assert (n, record["status"], record["ran"]) == (n, "error", "maybe")
        assert status(proxy.call(n=n)) == ("pending", "no")
    assert site.calls == len(answers)


def test_a_write_that_the_server_refuses_did_not_run_and_holds_no_later_one(start, site):
    call = start({"act": entry("write", max_calls="none")})
    bodies = {
        "none": lambda body: ({}, b""),
        "page": lambda body: ({"Content-Type": "text/html", "Content-Encoding": "gzip"}, b"x"),
        "no id": lambda body: (JSON, error_for(body, -32000, id=None)),
        "id": lambda body: (JSON, error_for(body, -32600)),
    }
    cases = [(code, "none") for code in (405, 406, 407, 408, 411, 414, 415, 431)]
    cases += [(code, kind) for code in (400, 401, 403, 404, 413, 429) for kind in bodies]
    for code, kind in cases:
        site.spoil = lambda body, code=code, kind=kind: (code, *bodies[kind](body))
        record = call("act", f"{code} {kind}")()
        assert (code, kind, record["status"], record["ran"]) == (code, kind, "error", "no")
        assert f"HTTP {code}" in record["reason"]
    assert site.calls == len(cases)
    site.spoil = lambda body: (200, JSON, body)
    assert call("act", "last")()["status"] == "ok"


def test_the_proxy_tells_its_client_which_status_refused_a_write(wire, site):
    proxy = wire({"act": entry("write")}, top=site.top)
    for code in (401, 403, 413, 429):
        site.spoil = lambda body, code=code: (code,)
        reply = proxy.call()
        assert status(reply) == ("error", "no")
        assert f"HTTP {code}" in reply["result"]["content"][0]["text"]


def test_an_error_that_a_tool_may_have_raised_is_no_refusal(start, site):
    call = start({"act": entry("write", identity=["n"])})
    for code, ran in ((-32602, "yes"), (-32603, "maybe")):
        site.spoil = lambda body, code=code: (400, JSON, error_for(body, code))
        assert call("act", code)()["ran"] == ran


def test_a_write_that_fails_in_the_server_or_loses_its_socket_may_have_run(start, site):
    call = start({"act": entry("write", identity=["n"])})
    for n, answer in enumerate([(503,), None]):
        site.spoil = lambda body, answer=answer: answer
        assert call("act", n)()["ran"] == "maybe"
        assert call("act", n)()["status"] == "pending"


def test_a_write_to_a_server_that_has_stopped_listening_did_not_run(start, site):
    call = start({"act": entry("write")})
    assert call("act", 1)()["status"] == "ok"
    site.shutdown()
    site.server_close()
    record = call("act", 2)()
    assert (record["status"], record["ran"]) == ("error", "no")


@pytest.mark.parametrize(
    ("code", "calls", "ends"), [(429, 3, "ok"), (404, 3, "ok"), (401, 1, "error")]
)
def test_a_read_is_tried_again_only_after_a_refusal_that_may_pass(start, site, code, calls, ends):
    site.spoil = lambda body: (code,) if site.calls < 3 else (200, JSON, body)
    assert start({"act": entry(retries=2)})("act", 1)()["status"] == ends
    assert site.calls == calls


def test_a_dropped_socket_or_an_expired_session_fails_only_its_own_call(start, site):
    call = start({"act": entry(), "other": entry("write")})
    release = threading.Event()
    site.other = lambda body: release.wait(60) and (200, JSON, body)
    waiting = call("other", "waits")
    eventually(lambda: site.calls)
    try:
        for n, answer in enumerate([None, (202,), (404,)]):
            site.spoil = lambda body, answer=answer: answer
            assert call("act", n)()["status"] == "error"
        site.spoil = lambda body: (200, JSON, body)
        assert call("act", "afterwards")()["status"] == "ok"
    finally:
        release.set()
    assert waiting()["status"] == "ok"


def test_a_url_may_hold_variables(wire, site):
    url = "http://127.0.0.1:${PORT}/${BITJANG_UNSET:-mcp}"
    proxy = wire(top={"servers": {"s": {"url": url}}}, env={"PORT": str(site.server_port)})
    assert proxy.call()["result"] == text("ok")
