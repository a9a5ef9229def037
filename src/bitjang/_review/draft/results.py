"""Guesses what a tool's result vouches for, and whether it is a secret."""

from __future__ import annotations

from collections.abc import Iterator, Set

from ..._output.secret_names import is_secret_name
from . import vocabulary as v
from .arguments import head_of
from .candidate import Candidate, Field

# An object with one of these names only wraps the entries.
_WRAPPERS = ("data", "item", "profile", "result", "value")


def is_secret(tool: Candidate) -> bool:
    names = (each.name for each in tool.result.fields if each.is_text)
    return bool(
        v.SECRETS.intersection(tool.words)
        or is_secret_name(tool.keys.get("name", tool.name))
        or any(map(is_secret_name, names))
    )


def vouches(tool: Candidate, kinds: Set[str]) -> dict[str, str]:
    """The fields of a directory's entries that have one of `kinds`.

    Only a list that the user's side keeps may vouch. An outsider can write to an inbox or a page.
    """
    # The name says what is listed before it says how: `list_members_of_channel`.
    subject = tool.words
    for index, word in enumerate(tool.words):
        if word in ("by", "for", "from", "in", "of", "with"):
            subject = tool.words[:index]
            break
    noun = head_of([word for word in subject if word not in v.PLAIN_VERBS | {"search", "info"}])
    kind = v.DIRECTORIES.get(noun)
    if noun == "user" and tool.about & v.ORGANISATIONS:
        kind = "user"
    if kind is None:
        return {}
    return {path: found for path, found in _fields(tool.result, "", noun, kind) if found in kinds}


def _fields(it: Field, path: str, noun: str, kind: str) -> Iterator[tuple[str, str]]:
    head = head_of(it.words)
    if it.fields:
        if head in ("", noun, *_WRAPPERS):
            for each in it.fields:
                if each.name.isidentifier():
                    yield from _fields(each, f"{path}.{each.name}".lstrip("."), noun, kind)
    elif it.types == {"string"} and not it.is_choice:
        if it.format == "email" or "email" in it.words:
            yield path or ".", "email"
        elif v.DESTINATIONS.get(head) in ("iban", "phone", kind):
            yield path, v.DESTINATIONS[head]
        elif head in ("", noun, "result") and it.words[-1:] not in (["text"], ["value"]):
            yield path or ".", kind
