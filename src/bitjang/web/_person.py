"""Who is using the page."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, init=False)
class Person:
    """Someone whom your application has signed in, and allows to decide.

    They see and decide only the requests whose labels `where` selects; `{}` selects all. `name`
    and `roles` are compared with a tool's `approvers`, and stand in the audit trail.
    """

    name: str
    where: Mapping[str, Any]
    roles: tuple[str, ...]

    def __init__(self, name: str, *, where: Mapping[str, Any], roles: Iterable[str] = ()) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError("`name` must name the person who decides")
        if not isinstance(where, Mapping):
            raise TypeError("`where` takes a mapping of labels, or {} for every request")
        held = tuple(roles)
        if isinstance(roles, str) or not all(isinstance(role, str) for role in held):
            raise TypeError("`roles` takes a list of names")
        for member, value in (("name", name), ("where", dict(where)), ("roles", held)):
            object.__setattr__(self, member, value)
