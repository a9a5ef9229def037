"""Finds unknown secrets in a text, by their shape or what stands beside them, in linear time."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from .._output.secret_names import is_secret_name
from .._output.secret_search import Span
from .settings_text import settings_in

_TOKEN = re.compile(
    r"""
    (?:sk-|sk_live_|sk_test_|rk_live_|rk_test_|whsec_|xox[abeprs]-|xapp-|glpat-|github_pat_
      |gh[opsur]_|pypi-Ag|gsk_|xai-|shpat_|dop_v1_|hvs\.|ya29\.|AIza|GOCSPX-)[\w-]{16,}+
    |(?:hf|npm)_[A-Za-z0-9]{16,}+
    |A[KS]IA[A-Z0-9]{16}
    |SG\.[\w-]{16,64}+\.[\w-]{16,}+
    |eyJ[\w-]{8,}+(?:\.[\w-]*+){0,4}
    """,
    re.ASCII | re.VERBOSE,
)
# What may stand just before a token: no letter or digit, unless it ends an escape.
_TOKEN_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(.+?)(?:-----END |\Z)", re.DOTALL
)
_BEARER = re.compile(r"[Bb]earer +(?=[A-Za-z]{0,19}[\d_.~+/-]\w|\w{20})([\w.~+/=-]{8,}+)", re.ASCII)
_USERINFO = re.compile(r"://(?:[^\s/:\"<>]*+:(?!\d+[/?#,])([^\s/\"<>]+)|([\w-]{16,}+))@")
# People leave a database's password unescaped, so a slash or a hash does not end it.
_DATABASE = re.compile(
    r"(?:postgres|postgresql|mysql|mongodb|redis|amqp)[\w+]{0,12}://[^\s/:]{0,64}+:"
    r"(?!\d+/)([^\s\"]{1,128})@|:([^\s:]{1,128})@tcp\("
)
_WEBHOOK = re.compile(
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks|api\.telegram\.org(?=/bot))"
    r"/([\w:/-]{16,}+)"
)
_QUERY = re.compile(r"[?&](?:key|code|sig|[\w-]{0,12}[Ss]ignature)=([^\s&#\"'<>]{12,}+)")
_LOGIN = re.compile(r" (?:-u[ =]?|--user[ =])['\"]?[^\s:]{1,64}+:(?!\d+\s)([^\s'\"]++)")
_SHORT_FLAG = re.compile(
    r"(?:sshpass -p ?|(?:docker login|az login|mongosh)[^\n|;&]{0,200}? -p "
    r"|redis-cli[^\n|;&]{0,200}? -a "
    r"|mysql[^\n|;&]{0,200}? -p)['\"]?([^\s'\"]++)"
)
_NAMED = re.compile(
    r"(?<![\w-])([\w-]{2,80}+)\\{0,3}+[\"'`*]{0,2}+\]?[ \t]{0,8}+"
    r"(?:=>|[:?]=|=(?!=)|: ?&?[Ss]tr(?:ing)? ?=|:\*\*(?= )|: [|>]-?\n|:(?!//)|\uff1a)[ \t]*+"
)
_ELEMENT = re.compile(r"<(?:\w{1,20}:)?([\w-]{2,80}+)>([^<]++)</")
_IN_SQL = re.compile(r"(?:PASSWORD|password|IDENTIFIED BY|identified by) '([^'\n]{1,256}+)'")
# In a sentence, only a word with a digit in it: "the password is wrong" holds no secret.
_IN_PROSE = re.compile(
    r"(?:assword is|비밀번호는) ['\"]?(?=[!-~]{0,63}\d)([!#-&(-~]{4,}?)[.,]?(?![!#-&(-~])"
)
_FLAG = re.compile(r"--([\w-]{2,80}+) ++(?!-)")
_VALUE = re.compile(
    r"""\[?b?(?:"((?:[^"\\]|\\.)*+)|'((?:[^'\\]|\\.)*+)|\\+"((?:[^\\]|\\++(?!"))*+))"""
    r"""|((?:[^\s"'&,;\\]|[&,;](?![\w-]{1,40}=|[\s"']|\Z))++)"""
)
_HEADER = re.compile(r"(?:(?:Basic|Bearer|Digest|Token) +)?(\w[^\r\n\"'\\]*+)", re.IGNORECASE)
# What follows `password:` in source code and in messages.
_NO_VALUE = re.compile(
    r"(?:None|null|true|false|str|string|required|missing|invalid|expected|must|is|the|an?|\{"
    r"|option|flag|Optional\[str|\?|%s|\$\d|\$\{\{)[)}\].:]*"
    r"|\[masked\].*|\$\{?[A-Z_]+\}?|[a-z_.]+[(\[](?:[a-z_.]*\))?|[a-z_]+\.[a-z_.]+\(\d*\)",
    re.IGNORECASE,
)

_ONE_WORD = re.compile(r"[^\s<(]*+")
# Nearly every secret's name holds one of these.
_HINT = re.compile(r"pass|pw|secret|token|key|auth|cred|cookie|jwt")

# Turns each character that a token may hold into `a`, so that a long word is one substring.
_TOKEN_CHARS_AS_A = bytes(
    ord("a" if char in string.ascii_letters + string.digits + "_" else char)
    for char in map(chr, range(256))
).replace(b"-", b"a")


def secrets_in(text: str, names: frozenset[str] = frozenset()) -> list[Span]:
    """Where `text` holds secrets. `names` are secret besides the usual ones."""
    return shapes_in(text) + named_in(text, names)


def shapes_in(text: str) -> list[Span]:
    """The secrets that their own form, or their place in a URL or a command, gives away."""
    # A pattern runs only if the text holds a substring that it needs, which is far cheaper to test.
    spans: list[Span] = []
    if len(text) >= 16 and b"aaaaaaaaaaaaaaaa" in text.encode("ascii", "replace").translate(
        _TOKEN_CHARS_AS_A
    ):
        spans += _tokens(text)
    if "@" in text:
        spans += _groups(text, _USERINFO, _DATABASE)
    if "hooks" in text or "/bot" in text:
        spans += _groups(text, _WEBHOOK)
    if " " in text:
        if "--" in text:
            spans += _groups(text, _PRIVATE_KEY)
        if " -" in text:
            spans += _groups(text, _LOGIN, _SHORT_FLAG)
        if "earer " in text:
            spans += _groups(text, _BEARER)
    return spans


def named_in(text: str, names: frozenset[str]) -> list[Span]:
    """The values that stand beside the name of a secret."""
    spans: list[Span] = []
    if ":" in text or "=" in text or "\uff1a" in text:
        spans += _named(text, _NAMED, names)
        if "?" in text:
            spans += _groups(text, _QUERY)
    if "<" in text:
        spans += (each.span(2) for each in _ELEMENT.finditer(text) if _is_secret(each[1], names))
    if " " in text:
        if "--" in text:
            spans += _named(text, _FLAG, names)
        if " '" in text:
            spans += _groups(text, _IN_SQL)
        if "word is " in text or "번호는 " in text:
            spans += _groups(text, _IN_PROSE)
    if not _ONE_WORD.fullmatch(text) and (names or _HINT.search(text.lower())):
        spans += (
            (start, end)
            for name, (start, end) in settings_in(text)
            if _is_secret(name, names) and not _is_no_value(text[start:end], name)
        )
    return spans


def _is_secret(name: str, names: frozenset[str]) -> bool:
    return name in names or is_secret_name(name)


def _groups(text: str, *patterns: re.Pattern[str]) -> list[Span]:
    return [found.span(found.lastindex or 0) for each in patterns for found in each.finditer(text)]


def _tokens(text: str) -> Iterator[Span]:
    for found in _TOKEN.finditer(text):
        if _TOKEN_START.match(text, found.start()):
            yield found.span()


def _named(text: str, pattern: re.Pattern[str], names: frozenset[str]) -> Iterator[Span]:
    """The values in `name=value`, `"name": "value"`, `Name: value` and `--name value`."""
    position = 0
    while found := pattern.search(text, position):
        name, position = found[1], found.end()
        if name in ("key", "Key") and text.endswith(" ", 0, found.start()):
            # As in `API key: ...`.
            name = text[max(0, found.start() - 16) : found.end(1)].lower()
        if not _is_secret(name, names):
            continue
        is_header = name.lower().endswith(("authorization", "cookie"))
        value = (is_header and _HEADER.match(text, position)) or _VALUE.match(text, position)
        if value:
            start, position = value.span(value.lastindex or 0)
            bare = value.lastindex == 4
            if start < position and not (bare and _is_no_value(text[start:position], name)):
                yield start, position


def _is_no_value(word: str, name: str) -> bool:
    """A placeholder, a call, or the name again, as in `self.token = token`."""
    return word.rstrip("):").lower() == name.lower() or bool(_NO_VALUE.fullmatch(word))
