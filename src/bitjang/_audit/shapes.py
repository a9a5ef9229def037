"""Recognises a secret by the name it goes under or by its shape. Every search is linear."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
# A name that ends in one of these is a secret's.
_ENDINGS = (
    *("password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets"),
    *("credential", "credentials", "authorization", "cookie", "cookies", "mnemonic"),
    *("apikey", "apikeys", "privatekey", "secretkey", "secretkeybase", "accesskey", "authkey"),
    *("cardnumber", "creditcard", "recoverycode", "seedphrase"),
    *("비밀번호", "비번", "암호", "비밀키", "api키", "인증번호", "카드번호", "주민등록번호"),
    *("passwort", "motdepasse", "contraseña", "пароль", "パスワード", "密码", "密碼", "密钥"),
)
_LAST_WORDS = _words("auth bearer creds cvc cvv jwt otp pw pwd sessionid ssn totp")
# Words that name a secret only after one of these; "" stands for the start of the name.
_ONLY_AFTER = {
    "key": _words(
        "account admin anthropic app client consumer decryption deploy encryption hmac licence "
        "license master openai service session shared signing ssh stripe subscription"
    ),
    "pass": _words("admin db ftp mail proxy root smtp user") | {""},
    "pin": _words("account atm card new old security sim user") | {""},
    "code": _words("auth authorization mfa otp pin security totp verification"),
}
# A token is a secret, except after one of these.
_PLAIN_TOKENS = _words(
    "bos cancel cancellation change continuation continue cursor delta end eos first idempotency "
    "last mask max min next num pad page pagination paging per prev previous resume sep skip "
    "start stop sync unk"
)
# These say nothing about what is named: `password_confirmation`, `api_key_value`.
_FILLERS = _words(
    "again b base confirm confirmation data hash header hex json new old pem plain raw str "
    "string text value dev development live prod production staging test"
)
# A variable such as MAPS_KEY is a secret, except after one of these.
_PLAIN_KEYS = _words(
    "cache foreign hash idempotency issue object partition primary project public publishable "
    "range routing row s sort unique"
)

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
_SHORT_FLAG = re.compile(r"(?:sshpass -p ?|mysql[^\n|;&]{0,200}? -p)['\"]?([^\s'\"]++)")
_NAMED = re.compile(
    r"(?<![\w-])([\w-]{2,80}+)\\{0,3}+[\"'`*]{0,2}+\]?[ \t]{0,8}+"
    r"(?:=>|:=|=(?!=)|: ?str ?=|:\*\*(?= )|: [|>]-?\n|:(?!//)|\uff1a)[ \t]*+"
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

_CLASSES = bytes(
    ord("a" if char in string.ascii_letters + string.digits + "_" else char)
    for char in map(chr, range(256))
).replace(b"-", b"a")


def is_secret_name(name: str) -> bool:
    return _is_secret_name(name[-80:])


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if "for" in words[1:]:
        del words[words.index("for", 1) :]
    while words and words[-1] in _FILLERS:
        words.pop()
    if not words:
        return False
    before, last = ["", *words][-2:]
    if last.endswith(("token", "토큰")):
        return (last.removesuffix("token") or before).removeprefix(
            "next"
        ) not in _PLAIN_TOKENS and (before != "next")
    if last == "key" and before and name.isupper():
        return before not in _PLAIN_KEYS
    if last == "tokens":
        return before in ("access", "api", "auth", "refresh")
    return (
        last in _LAST_WORDS
        or before in _ONLY_AFTER.get(last, ())
        or "".join(words).endswith(_ENDINGS)
    )


def secrets_in(text: str, names: frozenset[str] = frozenset()) -> list[Span]:
    """Where `text` holds secrets. `names` are secret besides the usual ones."""
    # Each search is behind a far cheaper test for something that its every match contains.
    spans: list[Span] = []
    if len(text) >= 16 and b"aaaaaaaaaaaaaaaa" in text.encode("ascii", "replace").translate(
        _CLASSES
    ):
        spans += _tokens(text)
    if ":" in text or "=" in text or "\uff1a" in text:
        spans += _named(text, _NAMED, names)
        if "@" in text:
            spans += _groups(text, _USERINFO, _DATABASE)
        if "hooks" in text or "/bot" in text:
            spans += _groups(text, _WEBHOOK)
        if "?" in text:
            spans += _groups(text, _QUERY)
    if "<" in text:
        spans += (each.span(2) for each in _ELEMENT.finditer(text) if _is_secret(each[1], names))
    if " " in text:
        if "--" in text:
            spans += _named(text, _FLAG, names)
            spans += _groups(text, _PRIVATE_KEY)
        if " -" in text:
            spans += _groups(text, _LOGIN, _SHORT_FLAG)
        if " '" in text:
            spans += _groups(text, _IN_SQL)
        if "word is " in text or "번호는 " in text:
            spans += _groups(text, _IN_PROSE)
        if "earer " in text:
            spans += _groups(text, _BEARER)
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
        if name not in names and not is_secret_name(name):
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
