"""The types that the keys of a policy file have, each read as people type it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from .shape import Mistake, quoted, type_in_words

_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_QUANTITY = re.compile(rf"\s*{_AMOUNT}\s*([A-Za-z]*)\s*")
_RATE = re.compile(rf"\s*([0-9]{{1,9}})\s*(?:/|per\s)\s*{_AMOUNT}?\s*([A-Za-z]+)\s*", re.IGNORECASE)
_SECONDS = {
    spelling: seconds
    for spellings, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3_600.0,
        "d day days": 86_400.0,
    }.items()
    for spelling in spellings.split()
}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LONGEST = 3_650 * 86_400
_MOST = 10**15


class WrittenRate(NamedTuple):
    calls: int
    window: float
    text: str


def _shown(value: object) -> str:
    return quoted(str(value)) if isinstance(value, str | int | float) else type_in_words(value)


def _quantity(value: object, what: str, units: Any, hint: str) -> float:
    match = _QUANTITY.fullmatch(str(value))
    if not match or (match[2] and match[2].lower() not in units):
        raise Mistake(f"expected {what}, not {_shown(value)}", hint.format("10"))
    if not match[2]:
        raise Mistake(f"{match[1]} has no unit", hint.format(match[1]))
    return float(match[1]) * float(units[match[2].lower()])


def _duration(value: object) -> float:
    seconds = _quantity(value, "a duration", _SECONDS, "Write {}s, or use ms, m, h or d.")
    if str(value).rstrip().endswith("M"):
        raise Mistake(
            "M could mean minutes or months", "Write m for minutes, or count days with d."
        )
    if not 0 < seconds <= _LONGEST:
        raise Mistake("a duration must be above zero and at most 3650d", "Write one such as 10s.")
    return seconds


def _size(value: object) -> int:
    size = round(_quantity(value, "a size", _BYTES, "Write {}KB, or use B, MB, GB, KiB, MiB, GiB."))
    if not 0 < size <= _MOST:
        raise Mistake("a size must be from 1B to 1000000GB", "Write one such as 50KB.")
    return size


def _money(value: object) -> float:
    return _quantity(value, "an amount in US dollars", {"usd": 1}, "Write {} USD.")


def _rate(value: object) -> WrittenRate:
    hint = "Write one such as 5/second, 20/hour or 100/10m."
    match = _RATE.fullmatch(str(value))
    if not match or match[3].lower() not in _SECONDS:
        raise Mistake(f"expected a rate, not {_shown(value)}", hint)
    if int(match[1]) == 0:
        raise Mistake("a rate of 0 admits no call", "Take the tool from its agents instead.")
    return WrittenRate(int(match[1]), _duration((match[2] or "1") + match[3]), str(value).strip())


def _rate_or_mapping(value: object) -> WrittenRate | dict[str, Any]:
    """A mapping has a `limit` and a `per`, and is read as a part of its own."""
    return value if isinstance(value, dict) else _rate(value)


def _rate_or_name(value: object) -> WrittenRate | dict[str, Any] | str:
    is_name = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w.-]*", value)
    return str(value) if is_name else _rate_or_mapping(value)


def _window(value: object) -> float:
    return math.inf if str(value).strip().lower() == "forever" else _duration(value)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _media_type(value: object) -> str:
    if not re.fullmatch(r"[a-z]+/(\*|[a-z0-9][a-z0-9.+-]*)", text := str(value).strip().lower()):
        hint = "Write one such as image/* or application/pdf."
        raise Mistake(f"expected a type of media, not {_shown(value)}", hint)
    return text


def _count(least: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        written = re.fullmatch(r"(0|[1-9][0-9]{0,14})(?:\.0)?", str(value))
        if not written or int(written[1]) < least:
            raise Mistake(
                f"expected a whole number of at least {least}, not {_shown(value)}",
                "Write digits only, with no separator or leading zero.",
            )
        return int(written[1])

    return read


def _number(value: object) -> int | float | str:
    if isinstance(value, str) and re.fullmatch(r"\$[^\W\d]\w*", value):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    match = re.fullmatch(r"[-+]?(?:0|[1-9][0-9]{0,30}|(?=\.))(\.[0-9]+)?", str(value))
    if not match:
        raise Mistake(
            f"expected a number, not {_shown(value)}",
            "Write one such as 1000 or 0.5, with no separator, unit or leading zero.",
        )
    return float(match[0]) if match[1] else int(match[0])


def _flag(value: object) -> bool:
    if (word := str(value).lower()) not in _TRUTH:
        raise Mistake(f"expected true or false, not {_shown(value)}", "Write true or false.")
    return _TRUTH[word]


def _text(value: object) -> str:
    # An unquoted integer turns back into the text that was typed, but 1.10 and True would not.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Mistake(f"expected text, not {type_in_words(value)}", "Write the text in quotes.")
    if "\0" in str(value):
        raise Mistake("the text holds a NUL character", "Remove it.")
    return str(value)


def _non_empty(value: object) -> str:
    if not _text(value).strip():
        raise Mistake("the text is empty", "Fill it in, or remove it.")
    return str(value)


def _version(value: object) -> int:
    if str(value) not in ("1", "1.0"):
        raise Mistake(
            f"version {_shown(value)} is unknown", "Write version: 1, or upgrade Bitjang."
        )
    return 1


def _names_as_variables(value: object) -> object:
    return {_text(name): f"${{{name}}}" for name in value} if isinstance(value, list) else value


def kind(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]+", value) or value.lower() in _TRUTH:
        raise Mistake(
            f"expected the kind of value, not {_shown(value)}",
            "Write email, url, path, iban, or one word of your own.",
        )
    return value.lower()


def choice(value: object, *words: str) -> str:
    if (word := str(value).strip().lower()) not in words:
        listed = " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
        raise Mistake(f"{_shown(value)} is not allowed here", f"Write {listed}.")
    return word


def one_of(*words: str) -> PlainValidator:
    """Reads a `Literal` of `words` in any letter case."""
    return PlainValidator(lambda value: choice(value, *words), Literal[words])


def _or_none(read: Callable[[object], object]) -> PlainValidator:
    return PlainValidator(lambda value: None if str(value).lower() == "none" else read(value))


def _schema(pattern: str, example: str, *, none: bool = False) -> WithJsonSchema:
    if none:
        pattern = f"(?:{pattern}|[Nn]one)"
    types = ["string", "null"] if none else "string"
    return WithJsonSchema({"type": types, "pattern": f"^{pattern}$", "examples": [example]})


def _or_rate_part(pattern: str, *types: str) -> WithJsonSchema:
    text = {"type": ["string", *types], "pattern": f"^{pattern}$", "examples": ["20/hour"]}
    return WithJsonSchema({"anyOf": [text, {"part": "Rate"}]})


_WITH_UNIT = r"[0-9.]+\s*[A-Za-z]+"
_PER = r"[0-9]+\s*(/|per\s)\s*[0-9.]*\s*[A-Za-z]+"
_TEXT = WithJsonSchema({"type": ["string", "integer"]})
_COUNT_OR_NONE = {"anyOf": [{"type": "integer", "minimum": 0}, {"enum": ["none", None]}]}

Duration = Annotated[float, PlainValidator(_duration), _schema(_WITH_UNIT, "10s")]
DurationOrNone = Annotated[float | None, _or_none(_duration), _schema(_WITH_UNIT, "5m", none=True)]
Size = Annotated[int, PlainValidator(_size), _schema(_WITH_UNIT, "50KB")]
SizeOrNone = Annotated[int | None, _or_none(_size), _schema(_WITH_UNIT, "100MB", none=True)]
Money = Annotated[float, PlainValidator(_money), _schema(_WITH_UNIT, "1 USD")]
MoneyOrNone = Annotated[float | None, _or_none(_money), _schema(_WITH_UNIT, "0.50 USD", none=True)]
Window = Annotated[float, PlainValidator(_window), _schema(rf"(?:{_WITH_UNIT}|forever)", "1d")]
PlainRate = Annotated[WrittenRate, PlainValidator(_rate), _schema(_PER, "20/hour")]
SharedRate = Annotated[
    WrittenRate | dict[str, Any], PlainValidator(_rate_or_mapping), _or_rate_part(_PER)
]
RateOrName = Annotated[
    WrittenRate | dict[str, Any] | str | None,
    _or_none(_rate_or_name),
    _or_rate_part(rf"(?:{_PER}|[^0-9].*)", "null"),
]
Count = Annotated[int, PlainValidator(_count(0)), WithJsonSchema({"type": "integer", "minimum": 0})]
CountOrNone = Annotated[int | None, _or_none(_count(0)), WithJsonSchema(_COUNT_OR_NONE)]
Positive = Annotated[
    int, PlainValidator(_count(1)), WithJsonSchema({"type": "integer", "minimum": 1})
]
NumberOrName = Annotated[
    int | float | str,
    PlainValidator(_number),
    WithJsonSchema({"type": ["number", "string"], "pattern": r"^\$"}),
]
Flag = Annotated[bool, PlainValidator(_flag), WithJsonSchema({"enum": [True, False, *_TRUTH]})]
Text = Annotated[str, PlainValidator(_text), _TEXT]
NonEmpty = Annotated[str, PlainValidator(_non_empty), _TEXT]
OneOrMore = Annotated[list[NonEmpty], BeforeValidator(_as_list, list[NonEmpty] | str)]
MediaType = Annotated[str, PlainValidator(_media_type), WithJsonSchema({"type": "string"})]
Kind = Annotated[str, PlainValidator(kind), WithJsonSchema({"type": "string"})]
Version = Annotated[int, PlainValidator(_version), WithJsonSchema({"const": 1})]
Environment = Annotated[
    dict[str, Text], BeforeValidator(_names_as_variables, dict[str, Text] | list[str])
]
