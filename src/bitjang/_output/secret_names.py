"""Tells whether a name, such as `db_password`, is that of a secret."""

from __future__ import annotations

import re
from functools import lru_cache

from .._base.words import word_set

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
# A name that ends in one of these is a secret's.
_ENDINGS = (
    *("password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets"),
    *("credential", "credentials", "authorization", "cookie", "cookies", "mnemonic"),
    *("apikey", "apikeys", "privatekey", "secretkey", "secretkeybase", "accesskey", "authkey"),
    *("requirepass", "masterauth"),
    *("cardnumber", "creditcard", "recoverycode", "seedphrase"),
    *("비밀번호", "비번", "암호", "비밀키", "api키", "인증번호", "카드번호", "주민등록번호"),
    *("passwort", "motdepasse", "contraseña", "пароль", "パスワード", "密码", "密碼", "密钥"),
)
_LAST_WORDS = word_set("auth bearer creds cvc cvv jwt otp pw pwd sessionid ssn totp")
# Words that name a secret only after one of these; "" stands for the start of the name.
_ONLY_AFTER = {
    "key": word_set(
        "account admin anthropic app client consumer decryption deploy encryption hmac licence "
        "license master openai service session shared signing ssh stripe subscription"
    ),
    "pass": word_set("admin db ftp mail proxy root smtp user") | {""},
    "pin": word_set("account atm card new old security sim user") | {""},
    "code": word_set("auth authorization mfa otp pin security totp verification"),
}
# A token is a secret, except after one of these.
_PLAIN_TOKENS = word_set(
    "bos cancel cancellation change continuation continue cursor delta end eos first idempotency "
    "last mask max min next num pad page pagination paging per prev previous resume sep skip "
    "start stop sync unk"
)
# These say nothing about what is named: `password_confirmation`, `api_key_value`.
_FILLERS = word_set(
    "again b base confirm confirmation data hash header hex json new old pem plain raw str "
    "string text value dev development live prod production staging test"
)
# A variable such as MAPS_KEY is a secret, except after one of these.
_PLAIN_KEYS = word_set(
    "cache foreign hash idempotency issue object partition primary project public publishable "
    "range routing row s sort unique"
)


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
        qualifier = (last.removesuffix("token") or before).removeprefix("next")
        return qualifier not in _PLAIN_TOKENS and before != "next"
    if last == "key" and before and name.isupper():
        return before not in _PLAIN_KEYS
    if last == "tokens":
        return before in ("access", "api", "auth", "refresh")
    return (
        last in _LAST_WORDS
        or before in _ONLY_AFTER.get(last, ())
        or "".join(words).endswith(_ENDINGS)
    )
