"""The argument rules, and the registry through which the rest of the package reaches them.

To add a kind, write a subclass of `Rule` (see _base/rule.py) in a file here, and list it in
`REGISTRY`. Code outside this package asks a rule for what it needs, and never which kind it is.
"""

from __future__ import annotations

from pkgutil import resolve_name

from .._base.rule import Rule

# Each class is named and not imported, so that a policy loads only the kinds that it uses.
REGISTRY = {
    "path": "bitjang._rules.path:PathRule",
    "email": "bitjang._rules.email:EmailRule",
    "url": "bitjang._rules.url:UrlRule",
    "text": "bitjang._rules.text:TextRule",
    "number": "bitjang._rules.number:NumberRule",
    "command": "bitjang._rules.command:CommandRule",
    "sql": "bitjang._rules.sql:SqlRule",
}


def rule_class(kind: str) -> type[Rule]:
    found: type[Rule] = resolve_name(REGISTRY[kind])
    return found
