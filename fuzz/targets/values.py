"""Arguments, results and prompts, as they are shown, masked and matched."""

import json
import re

from . import FROZEN, has_shape, target


@target(["</tool_output>", "\x1b[31m<TOOL\u200b_output>", '{"a": ["b", 1]}', "<p hidden>a</p>빗장"])
def output(folder):
    from bitjang._output.render import encode, wrap

    def check(text):
        for value, html in ((text, False), (text, True), ({text: [text * 9] * 9}, False)):
            shown = wrap(encode(value, html=html), source=text, limit=600, note=text)[0]
            assert len(shown.encode()) <= 600
            assert shown.count("<tool_output") == shown.count("</tool_output") == 1
            body = json.loads(shown[shown.index("\n") : shown.index("</tool_output>")])
            assert not re.search("[\x1b\u202d\u202e]", shown + json.dumps(body, ensure_ascii=False))

    return check


@target(['{"a": [1, 2.5e3, null, true], "b": {"c": "\\u00e9\\ud83d\\ude00"}}'])
def arguments(folder):
    from bitjang._base.values import Invalid, digest, parse

    def check(text):
        try:
            parsed = parse(text)
        except Invalid:
            return
        assert parsed == json.loads(text or "{}")
        assert digest(parse(json.dumps(parsed, allow_nan=False))) == digest(parsed)

    return check


@target(["Mail kim@corp.example about https://docs.example/a?b=c, ./a.md and DE89 3704 0044 0532"])
def vouching(folder):
    from bitjang._vouching import in_prompt, is_known, keys, links

    known = {"email": ("*@corp.example",)}

    def check(text):
        assert all(isinstance(link, str) for link in links(text))
        for kind in ("email", "url", "path", "iban", "order"):
            for key in keys(kind, text) or ():
                in_prompt(text, kind, key)
                assert not in_prompt("", kind, key)
                assert is_known(known, kind, key) <= key.endswith("@corp.example")
        # An address is vouched only whole, whatever stands around it.
        if "@" not in text:
            assert not in_prompt(f"{text}xkim@corp.example{text}", "email", "kim@corp.example")

    return check


@target(["Bearer \0", "https://u:\0@a.example/?token=\0", '{"k": "\0"}', "a=\0&b", "\0_token"])
def masking(folder):
    from bitjang._audit.subject import Subject

    secret = "Zq7wXv9KpL2mRt5Y"

    def check(text):
        around = text.replace("\0", secret)
        args = {"password": secret, "note": around, "nested": [{around: around}]}
        subject = Subject({"tool": "send", "effect": "write", "call_id": around}, args)
        stored = subject.members({"error": around, "reason": repr(around)})
        assert secret.encode() not in stored
        assert json.loads(b"{%s}" % stored.strip(b","))["tool"] == "send"

    return check


@target(["ENV API_TOKEN \0", "- name: DB_PASSWORD\n  value: '\0'", "kind: Secret\ndata:\n  a: \0"])
def secrets_in_results(folder):
    from bitjang._audit.settings_text import settings_in
    from bitjang._output.secrets import Secrets

    secret = "Zq7wXv9KpL2mRt5Y"
    plain = Secrets([secret])

    def check(text):
        around = text.replace("\0", secret)
        assert all(0 <= start < end <= len(around) for _, (start, end) in settings_in(around))
        # The text is also read as a secret of its own, such as a URL with a password.
        for secrets in (plain, Secrets([secret, text])):
            assert secret not in json.dumps(secrets.mask({around: [around]}))

    return check


KNOWN = [
    ["email", "*@*.corp.example", "kim@a.corp.example"],
    ["url", "https://*.docs.example/$team/*", "https://a.docs.example/ops/b?c=1"],
    ["repo", "$team/*", "ops/tools"],
    ["path", "/srv/$team/*", "/srv/ops/a.md"],
]


@target(KNOWN)
def known_values(folder):
    from bitjang._vouching.known import check_known, is_known
    from bitjang._vouching.normal_forms import keys

    def check(given):
        if not has_shape(given, str, str, str):
            return
        kind, entry, value = given
        try:
            check_known(kind, entry)
        except ValueError:
            return
        for key in keys(kind, value) or ():
            is_matched = is_known({kind: (entry,)}, kind, key, bind={"team": "ops"})
            if is_matched and entry == "*@*.corp.example" and kind == "email":
                assert key.endswith(".corp.example")
            if is_matched and entry == "$team/*" and kind == "repo":
                assert key.startswith("ops/") and ".." not in key

    return check


STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF",
    "application/pdf": b"%PDF",
}


@target([f"{type}\n".encode() + start + bytes(30) for type, start in STARTS.items()])
def media(folder):
    from bitjang._base.media import Media, from_data_url, to_base64
    from bitjang._output.media import MediaFilter, came_with
    from bitjang._policyfile import load

    admitted = ["image/*", "audio/*", "video/*", "application/pdf"]
    entry = {"effect": "read", "timeout": "1s", "max_media": "900B", "result": {"media": admitted}}
    tool = load({"tools": {"t": entry}, "agents": {"a": {"tools": ["t"]}}}).tools["t"]

    def check(given):
        named, _, data = given.partition(b"\n")
        type = named.decode(errors="replace")
        shown, line = MediaFilter(tool).decide(Media(data, type))
        assert line.isprintable() and came_with(line, data) == (shown is not None)
        if shown is not None:
            assert shown.data == data and len(data) <= 900
            assert shown.type.startswith(tuple(each.rstrip("*") for each in admitted))
            assert data.startswith(STARTS.get(shown.type, b""))
            assert from_data_url(f"data:{shown.type};base64,{to_base64(shown)}") == shown
        assert isinstance(from_data_url(f"data:image/png;base64,{type}"), Media | str)

    return check


@target([json.loads((FROZEN / "cursor").read_text())])
def export_cursor(folder):
    from click.testing import CliRunner

    from bitjang._cli import main

    trail = FROZEN / "trail/audit.jsonl"
    lines = set(trail.read_text().splitlines())

    def check(given):
        (folder / "cursor").write_text(json.dumps(given))
        words = ["audit", "export", str(trail), "--cursor", "cursor"]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert set(result.stdout.splitlines()) <= lines
        assert result.exit_code == 0 or result.stderr

    return check
