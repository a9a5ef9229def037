"""What a browser sends to the approvals page, and the text that the page shows."""

import asyncio
import html
import re
import socket
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

from . import has_shape, target

OWN = {"host": "localhost", "origin": "http://localhost"}
FORM = "id=$ID&shown=$SHOWN&answer=reject&note=%ED%95%9C%0D%0A"
REQUESTS = [
    ["POST", "/$SECRET/decide", OWN, FORM],
    ["POST", "/$SECRET/decide", OWN | {"sec-fetch-site": "cross-site"}, FORM],
    ["POST", "/$SECRET/decide", OWN, "id=$OTHER&shown=$SHOWN&answer=always"],
    ["POST", "/$SECRET/revoke", OWN, "id=$ID"],
    ["GET", "/$SECRET/?page=2&tenant=globex", OWN, ""],
    *(["GET", f"/$SECRET/{it}?id=$ID", OWN, ""] for it in ("request", "timeline", "decided")),
]


@target(REQUESTS)
def page_request(folder):
    """The page of `bitjang approvals serve`, which is called directly, with no server."""
    from support.approvals_page import PEOPLE, Office
    from support.project import Project

    from bitjang._runtime.control import control_behind
    from bitjang.web import _local
    from bitjang.web._access import as_shown

    office, loop, apps, links = Office(Project(folder)), asyncio.new_event_loop(), [], []
    _local.uvicorn.Server = lambda config: SimpleNamespace(run=lambda _: apps.append(config.app))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _local.serve(control_behind(office.approvals), PEOPLE["mia"], listener, links.append)
    names = {"$SECRET": links[0].split("/")[-2], "$OTHER": office.refund("Z99", tenant="globex")}

    def ask_again():
        id = office.refund()
        names.update({"$ID": id, "$SHOWN": as_shown(office.approvals.get(id))})

    def filled(text):
        return re.sub(r"\$[A-Z]+", lambda found: names.get(found[0], ""), text).encode(
            errors="replace"
        )

    async def respond(method, path, query, headers, body):
        sent = []

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": method, "scheme": "http", "server": ("localhost", 80)}
        scope |= {"path": path, "query_string": query, "headers": list(headers.items())}
        await apps[0](scope, receive, send)
        return sent[0]["status"], b"".join(each.get("body", b"") for each in sent)

    def was_decided(method, address, headers, form):
        path, _, query = filled(address).partition(b"?")
        path, body = unquote(path), filled(form)
        headers = {filled(key).lower(): filled(str(text)) for key, text in headers.items()}
        status, page = loop.run_until_complete(respond(method, path, query, headers, body))
        has_secret = path.split("/")[1:2] == [names["$SECRET"]]
        assert status < 500 and (has_secret or status > 299) and b"Z99" not in page
        assert office.approvals.get(names["$OTHER"]).state == "pending"
        if office.approvals.get(names["$ID"]).state == "pending":
            return False
        assert has_secret and method == "POST"
        assert headers.get(b"sec-fetch-site") == b"same-origin" or (
            headers[b"origin"].partition(b"://")[2] == headers[b"host"]
        )
        assert ("shown", names["$SHOWN"]) in parse_qsl(body.decode())
        ask_again()
        return True

    ask_again()
    assert was_decided(*REQUESTS[0]), "the sample no longer decides"
    return lambda given: has_shape(given, str, str, dict, str) and was_decided(*given)


@target(["p\u0430y@a.example\0Write to <b>p\u0430y@a.example</b>\u202e &amp;", "DE89 37\0de8937"])
def page_text(folder):
    from bitjang._base.approval import Evidence
    from bitjang._base.printable import printable
    from bitjang.web._text import marked, spelt

    own_tags = re.compile(r'<span class="\w+" title="[\w ]+">|</span>|</?mark>')

    def check(text):
        value, _, excerpt = text.partition("\0")
        evidence = Evidence("to", value, "read", excerpt)
        for whole, markup in ((value, spelt(value, True)), (excerpt, marked(evidence))):
            bare = own_tags.sub("", str(markup))
            assert not set(bare) & set("<>\"'")
            assert html.unescape(bare) == "".join(printable(char, lines=True) for char in whole)

    return check
