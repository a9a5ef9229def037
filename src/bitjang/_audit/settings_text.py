"""Finds the settings in a text whose name and value are not joined by `=` or `:`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._base.patterns import compiled
from .._output.secret_search import Span

_NAME = r"(?P<name>[\w.:/-]{2,80}+)"
_QUOTE = r"""\\?["']?"""
# The quotes are not part of the value.
_VALUE = (
    r"""(?:\\?"(?P<a>[^"\\\n]++(?:\\[^"\n][^"\\\n]*+)*+)|'(?P<b>[^'\n]++)"""
    r"""|(?P<c>[^\s"'<\\$-](?:[^\s"'<,;}]|[,;}](?=[^\s"'<,;}\]]))*+))"""
)
_LABEL = rf"(?i:name|key|variable){_QUOTE}[ ]*+[:=][ ]*+{_QUOTE}{_NAME}{_QUOTE}"
_CONTENT = rf"(?i:(?:parameter)?value){_QUOTE}[ ]*+[:=][ ]*+(?:[|>]-?\s++)?{_VALUE}"
# Few texts come this far, so these are compiled at their first use.
_FORMS = (
    # A Dockerfile, csh, fish, Windows, Apache, C, and a program's `config set`.
    r"(?:\b(?:ENV|[Ss]et[Ee]nv|setx|set(?: -[a-zA-Z]{1,4}){1,3}|(?:config|configure|CONFIG"
    rf"|secrets?|variable) (?:set|SET))|^[ \t]*+(?:env|#define))[ \t]++{_NAME}[ \t]++"
    rf"(?:(?:--body|-b|--value) )?(?!=){_VALUE}",
    # Kubernetes, ECS, Terraform and XML attributes, in either order.
    rf"{_LABEL},?\s{{1,80}}+{_QUOTE}{_CONTENT}",
    rf"(?:- |\{{\s{{0,80}}+|<\w{{1,20}} ){_QUOTE}{_CONTENT}{_QUOTE}"
    rf",?\s{{1,80}}+{_QUOTE}{_LABEL}",
    rf"<(?:name|key)>{_NAME}</\w++>\s{{0,80}}+<(?:value|string)>(?P<a>[^<]++)",
    rf'variable "{_NAME}" \{{[^{{}}]{{0,300}}?default *= *{_VALUE}',
    rf"--(?:name|key)[ =]{_QUOTE}{_NAME}{_QUOTE} [^\n]{{0,80}}?--value[ =]{_VALUE}",
    # define('NAME', 'value'), and the like.
    rf"""(?i:define|set\w{{0,16}}|put\w{{0,8}}|env|environ\.get|header)\(["']{_NAME}["'], ?"""
    rf"""(?=["']){_VALUE}""",
    # .netrc.
    rf"\b(?:login|machine) \S{{1,80}}+\s{{1,80}}+(?P<name>password) {_VALUE}",
    # A line of only a name and a word with a digit in it, as in redis.conf or a table.
    rf"^[ \t|]*+{_NAME}[ \t|]++(?=[!-~]{{6}})(?=\S{{0,63}}\d){_VALUE}[\"';| \t\r]*+$",
)
_KUBERNETES_DATA = re.compile(
    r"^(?:data|stringData):[ \r]*+\n((?:[ ]++[^\n]*+\n?)++)", re.MULTILINE
)
_ENTRY = re.compile(rf"^ ++(?:[\w.-]++: ++)?(?![|>]){_VALUE}", re.MULTILINE)


def settings_in(text: str) -> Iterator[tuple[str, Span]]:
    """Each name, with the place of its value. All the data of a Kubernetes Secret is `secret`."""
    for form in _FORMS:
        for found in compiled(form, re.MULTILINE).finditer(text):
            yield found["name"], _value(found)
    for document in re.finditer(r"(?ms).+?(?:^---|\Z)", text) if "kind: Secret" in text else ():
        if "kind: Secret" in document[0]:
            for data in _KUBERNETES_DATA.finditer(text, *document.span()):
                for entry in _ENTRY.finditer(text, *data.span(1)):
                    yield "secret", _value(entry)


def _value(found: re.Match[str]) -> Span:
    return next(found.span(key) for key in "abc" if found[key])
