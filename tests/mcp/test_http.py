"""A server at a URL that misbehaves."""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.mcp_wire import HELLO, entry, listed, status, text

from bitjang._upstream.messages import MAX_MESSAGE_BYTES

JSON = {"Content-Type": "application/json"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        site, method = self.server, message["method"]
        result = {"initialize": HELLO, "tools/list": {"tools": [listed()]}}.get(method, text("ok"))
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode()
        if method != "initialize" and self.headers["Mcp-Session-Id"] != site.session:
            self.answer(404)
        elif "id" not in message:
            self.answer(202)
        elif method == "tools/call":
            site.calls += 1
            self.answer(*site.spoil(body))
        else:
            self.answer(200, JSON | {"Mcp-Session-Id": site.session}, body)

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
