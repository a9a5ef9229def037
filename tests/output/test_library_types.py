import datetime
import ipaddress
import json
import zoneinfo
from collections import UserString
from decimal import Decimal
from types import SimpleNamespace

import attrs
import pydantic
import pytest
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from bitjang._output.jsonable import NotJson, jsonable
from bitjang._output.render import encode

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")

DAY = datetime.date(2024, 5, 1)
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "sum": [1, 2, 4]})


@attrs.define
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([(1, Range(DAY, None))], [[1, "[2024-05-01, None)"]]),
        (Multirange([Range(1, 3), Range(Decimal("4.5"), 6, "[]")]), "{[1, 3), [4.5, 6]}"),
        (ipaddress.ip_interface("10.0.0.1/8"), "10.0.0.1/8"),
        (memoryview(b"abc"), "abc"),
        (zoneinfo.ZoneInfo("UTC"), "UTC"),
        (UserString("a"), "a"),
        (SimpleNamespace(a=Point(1)), {"a": {"x": 1}}),
        (pydantic.HttpUrl("https://a.example"), "https://a.example/"),
        (pydantic.SecretStr("hunter2"), "*" * 10),
        ([np.int8(1), np.float64(0.5), np.bool_(True), np.longdouble(2)], [1, 0.5, True, 2.0]),
        (np.array([[1.0, np.nan]]), [[1.0, None]]),
        (np.array(["2024-05-01", "NaT"], "M8[ns]"), ["2024-05-01T00:00:00.000000000", None]),
        (np.timedelta64(3, "ns"), "3 nanoseconds"),
        (np.array([(1, "a")], [("id", int), ("name", "U1")]), [{"id": 1, "name": "a"}]),
        (SALES[SALES["sum"] > 2], [{"shop": "b", "sum": 4}]),
        (SALES.groupby("shop").sum(), [{"shop": "a", "sum": 3}, {"shop": "b", "sum": 4}]),
        (pd.DataFrame([[1, 0.5]], columns=["n", "n"]), [{"n": 1, "n (2)": 0.5}]),
        (SALES["sum"], [1, 2, 4]),
        (SALES["shop"].value_counts(), {"a": 2, "b": 1}),
        (SALES.dtypes[1:], {"sum": "int64"}),
        ([pd.NA, pd.NaT, pd.Timestamp(DAY)], [None, None, "2024-05-01T00:00:00"]),
        ([pd.Period("2024Q2"), pd.Interval(0, 5)], ["2024Q2", "(0, 5]"]),
    ],
)  # fmt: skip
def test_a_librarys_value_is_readable(value, expected):
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == expected
    assert encode(value).data == expected


def test_an_unknown_object_is_not_printed_though_it_could_be():
    class Connection:
        def __str__(self):
            return "password=hunter2"

    with pytest.raises(NotJson, match="type Connection"):
        encode({"rows": [Connection()]})
