"""Gives a simpler form to the values of other libraries, without importing any of them.

A table of pandas, Polars or Arrow is a list of rows. A pandas index is included unless it only
numbers the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def reader_for(kind: type) -> Callable[[Any], Any] | None:
    """The function that simplifies a value of this class, or of a class that it derives from."""
    for base in kind.__mro__:
        package = str(base.__module__).partition(".")[0]
        if package in _PRINTED_PACKAGES:
            return str
        if reader := _READERS.get(f"{package}.{base.__name__}"):
            return reader
    return None


def _numpy(value: Any) -> Any:
    # `tolist` turns a time in nanoseconds into a bare number, and leaves a long double as it is.
    if value.dtype.kind in "mM":
        return list(value) if value.ndim else None if value != value else str(value)
    if value.dtype.names:
        return list(value) if value.ndim else {name: value[name] for name in value.dtype.names}
    if value.dtype.char in "gG":
        return value.astype(float if value.dtype.char == "g" else complex).tolist()
    return value.tolist()


class Pairs(list[tuple[Any, Any]]):
    """The members of an object, whose names may repeat."""


def _has_labels(index: Any) -> bool:
    """Whether a pandas index says more than the numbers of the rows."""
    return index.names != [None] or index.dtype.kind not in "iu"


def _data_frame(frame: Any) -> list[Pairs]:
    if _has_labels(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names = list(frame.columns)
    return [Pairs(zip(names, row, strict=True)) for row in frame.itertuples(False, None)]


def _series(series: Any) -> Any:
    return Pairs(series.items()) if _has_labels(series.index) else series.tolist()


# Only what is known to print its value is listed. Any other object might print a password.
_PRINTED_PACKAGES = frozenset({"decimal", "fractions", "ipaddress", "uuid", "zoneinfo"})
_PRINTED = """
    builtins.complex collections.UserString datetime.timedelta datetime.timezone
    psycopg.Range psycopg.Multirange psycopg2.Range bson.ObjectId bson.Decimal128
    numpy.dtype pandas.ExtensionDtype
    pandas.Period pandas.Interval pandas.BaseOffset dateutil.relativedelta
    pydantic._BaseUrl pydantic._SecretBase pydantic.NameEmail pydantic_core.Url
"""
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_PRINTED.split(), str),
    **dict.fromkeys(["pandas.NAType", "pandas.NaTType"], lambda _: None),
    **dict.fromkeys(["numpy.ndarray", "numpy.generic"], _numpy),
    "pandas.DataFrame": _data_frame,
    "pandas.Series": _series,
    "polars.DataFrame": lambda frame: frame.to_dicts(),
    "polars.Series": lambda series: series.to_list(),
    "pyarrow._Tabular": lambda table: table.to_pylist(),
    "pyarrow.ChunkedArray": lambda column: column.to_pylist(),
    "pyarrow.Scalar": lambda scalar: scalar.as_py(),
    "sqlite3.Row": lambda row: Pairs(zip(row.keys(), row, strict=True)),
    "asyncpg.Record": lambda row: Pairs(row.items()),
    "types.SimpleNamespace": vars,
}
