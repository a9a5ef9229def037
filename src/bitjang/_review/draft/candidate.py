"""A tool to draft an entry for, and what its name and its schemas say. A schema may be anything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..._base.rule import Effect
from . import vocabulary as v

# A type can hold itself, so a walk of a schema stops at this depth, or after this many fields.
_MAX_DEPTH = 4
_MAX_FIELDS = 2_000
_MAX_FORMS = 100
_MAX_DESCRIPTION = 2_000
_JOINS = ("and", "or", "then")


def words_in(text: str) -> list[str]:
    """`sendURLs_toAPIUser` as send, url, to, api, user. A plural stands as its singular."""
    found = re.findall(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)
    return [_singular(word.lower()) for word in found]


def _singular(word: str) -> str:
    if word in v.ENDS_IN_S or word.endswith(("ss", "us")) or len(word) < 3:
        return word
    return re.sub(r"(?<=ss|ch|sh)es$|s$", "", re.sub(r"(?<=..)ies$", "y", word))


@dataclass(frozen=True)
class Field:
    """A parameter, or a field of one or of a result. A list stands for its items."""

    name: str
    required: bool = False
    description: str = ""
    format: str = ""
    types: frozenset[str] = frozenset()
    # Whether the schema lists the values that it may have.
    is_choice: bool = False
    fields: tuple[Field, ...] = ()

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.name)

    @cached_property
    def about(self) -> frozenset[str]:
        return frozenset(words_in(self.description))

    @property
    def is_text(self) -> bool:
        return not self.is_choice and not self.types.isdisjoint(("string", "any"))

    @property
    def is_number(self) -> bool:
        return bool(self.types) and self.types <= {"integer", "number"} and not self.is_choice


@dataclass(frozen=True)
class Candidate:
    """`keys` say where the tool lives, such as `function`."""

    name: str
    description: str
    schema: Mapping[str, Any]
    # The effect that the tool claims. Without one, it is guessed from the name.
    effect: Effect | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    # The entry that `@safe_tool` gave it, which no guess may replace.
    entry: Mapping[str, Any] | None = None
    # The folders that its server was given, which are a good guess for its `path` rules.
    folders: Sequence[str] = ()
    # The folder for those rules if it was given none.
    workspace: str = "./workspace"
    # The JSON Schema of its result.
    returns: Mapping[str, Any] = field(default_factory=dict)
    # Its server's name and command, which may say what it works on, such as PostgreSQL.
    setting: str = ""
    # Whether it runs on another machine, and whether it says that it reaches the outside world.
    is_remote: bool = False
    is_open_world: bool = False
    # What the reader must know of how it reaches the guard.
    note: str = ""

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.keys.get("name", self.name))

    @cached_property
    def summary(self) -> str:
        return " ".join(self.description[:_MAX_DESCRIPTION].strip().split("\n\n")[0].split())

    @cached_property
    def about(self) -> frozenset[str]:
        """The words of its name and of its description's first sentence."""
        return frozenset([*self.words, *words_in(self.summary.partition(". ")[0])])

    @cached_property
    def verbs(self) -> list[str]:
        """Its name's first verb and any that is joined to it; or else its description's first word.

        A later word is a noun, as `order` is in `get_order`.
        """
        found: list[str] = []
        for before, word, after in zip(
            ["", *self.words], self.words, [*self.words[1:], ""], strict=False
        ):
            word = word + after if word + after in v.VERBS else word
            if not found:
                found += [word] * (word in v.VERBS)
            elif word in v.PLAIN_VERBS and found[0] in v.ALSO_NOUNS and before not in _JOINS:
                found = [word]  # As in `order_get`.
            elif before in _JOINS or word in v.NEVER_NOUNS:
                found.append(word)
        return found or [word for word in words_in(self.summary)[:1] if word in v.VERBS]

    def does(self, verbs: frozenset[str]) -> bool:
        return not verbs.isdisjoint(self.verbs)

    @cached_property
    def parameters(self) -> tuple[Field, ...]:
        return _Reader(self.schema, self.description).field("", self.schema, True, 0).fields

    @cached_property
    def result(self) -> Field:
        return _Reader(self.returns, "").field("", self.returns, True, 0)


class _Reader:
    def __init__(self, root: Mapping[str, Any], docstring: str) -> None:
        self._root, self._docstring, self._left = (
            root,
            docstring[: 5 * _MAX_DESCRIPTION],
            _MAX_FIELDS,
        )

    def field(self, name: str, schema: Any, required: bool, depth: int) -> Field:
        forms = list(self._forms(schema))
        leaves = [form for form in forms if form.keys().isdisjoint(_BRANCHES)]
        types = {kind for form in leaves for kind in _types(form)} - {"null"}
        declared: dict[str, Any] = {}
        needed: list[str] = []
        for form in forms:
            if isinstance(form.get("properties"), Mapping):
                declared = {**form["properties"], **declared} if declared else form["properties"]
            if isinstance(form.get("required"), list):
                needed += [each for each in form["required"] if isinstance(each, str)]
        declared = {**declared, **{key: {} for key in needed if key not in declared}}
        self._left -= len(declared)
        if depth and (depth > _MAX_DEPTH or self._left < 0):
            declared = {}
        values = [form for form in leaves if _types(form) != ["null"]]
        return Field(
            name,
            required and not any("null" in _types(form) for form in leaves),
            _first(forms, "description") or (self._documented(name) if depth == 1 else ""),
            _first(forms, "format"),
            frozenset(types or ["any"]),
            bool(values) and all(form.keys() & {"enum", "const"} for form in values),
            tuple(
                self.field(key, each, key in needed, depth + 1) for key, each in declared.items()
            ),
        )

    def _forms(self, schema: Any) -> Iterator[Mapping[str, Any]]:
        """The schema, and all that it leads to by references, unions and lists."""
        forms = [{} if schema is True else schema]
        for count, form in enumerate(forms):
            if count < _MAX_FORMS and isinstance(form, Mapping):
                yield form
                for key in _BRANCHES:
                    inner = self._target(form.get(key)) if key == "$ref" else form.get(key)
                    forms += inner if isinstance(inner, list) else [inner] * (inner is not None)

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        found: Any = self._root
        for part in reference.split("/")[1:]:
            found = found.get(part) if isinstance(found, Mapping) else None
        return found

    def _documented(self, name: str) -> str:
        """A parameter's line in a docstring, in the style of Google, Sphinx or NumPy."""
        line = rf"^[ \t]*(?:[-*] |:param (?:\S+ )?)?{re.escape(name)}"
        found = re.search(
            rf"{line}(?: : .*\n|(?: \(.*?\))?:)(.*)", self._docstring, flags=re.MULTILINE
        )
        return found[1].strip()[:_MAX_DESCRIPTION] if found else ""


_BRANCHES = ("$ref", "anyOf", "oneOf", "allOf", "items", "prefixItems")


def _types(form: Mapping[str, Any]) -> list[str]:
    named = form.get("type", "object" if "properties" in form else "any")
    listed = named if isinstance(named, list) else [named]
    return ["any" if each == "array" else str(each) for each in listed]


def _first(forms: Sequence[Mapping[str, Any]], key: str) -> str:
    texts = (form[key] for form in forms if isinstance(form.get(key), str))
    return str(next(texts, ""))[:_MAX_DESCRIPTION]
