"""Turns a policy's file or mapping into plain JSON values of a bounded size."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from .._base.errors import PolicyError, Problem
from .._base.policy import Keys, Source
from .problems import Problems

MAX_FILE_BYTES = 5_000_000
MAX_DEPTH = 64
# A YAML alias counts against these two limits as the whole value that it stands for.
MAX_VALUES = 500_000
MAX_CHARACTERS = 10_000_000
TOO_DEEP = f"the policy is nested more than {MAX_DEPTH} levels deep", "Flatten it."


def limit_exceeded(depth: int, values: int, characters: int) -> tuple[str, str] | None:
    """The message and the suggestion for a policy that is too deep or too large."""
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if values > MAX_VALUES or characters > MAX_CHARACTERS:
        return (
            f"the policy is too large: the limits are {MAX_VALUES:,} values and "
            f"{MAX_CHARACTERS:,} characters, with every alias expanded",
            "Look for aliases inside aliases, or split the policy.",
        )
    return None


def read_text(file: str) -> str:
    def refuse(message: str, suggestion: str, line: int = 0) -> PolicyError:
        return PolicyError([Problem(file, line, 1 if line else 0, message, suggestion)])

    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise refuse(
            f"cannot read the policy: {cause}", "Check the path, or draft one with `bitjang init`."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise refuse(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes", "Split the policy.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise refuse("the file is not UTF-8 text", "Save it as UTF-8.", line) from None


def from_python(value: object, keys: Keys, problems: Problems) -> Any:
    """A copy of `value` in JSON's types, so that later changes to it change no policy."""
    values = characters = 0

    def copy(item: object, at: Keys) -> Any:
        nonlocal values, characters
        values += 1
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        characters += len(item) if isinstance(item, str) else 0
        if passed := limit_exceeded(len(at), values, characters):
            raise PolicyError([Source(problems.source.file).problem(at[:3], *passed)])
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, str):
            if not item.isascii() and item.encode(errors="replace").decode() != item:
                problems.add(at, "the text holds half a surrogate pair", "Remove it.")
                return None
            return str.__str__(item)
        if isinstance(item, int) and abs(item) < 10**100:
            return int(item)
        if isinstance(item, float) and math.isfinite(item):
            return float(item)
        if isinstance(item, Mapping):
            for key in item:
                if not isinstance(key, str):
                    problems.add(at, f"the key {key!r} is not text", "Put it in quotes.")
            names = {copy(key, at): key for key in item if isinstance(key, str)}
            return {
                name: copy(item[key], (*at, name))
                for name, key in names.items()
                if name is not None
            }
        if isinstance(item, set | frozenset):
            item = sorted(item, key=repr)
        if isinstance(item, list | tuple):
            return [copy(each, (*at, index)) for index, each in enumerate(item)]
        problems.add(
            at,
            f"this {type(item).__name__} is not a JSON value",
            "Use text, a finite number, a boolean, a list or a mapping.",
        )
        return None

    return copy(value, keys)
