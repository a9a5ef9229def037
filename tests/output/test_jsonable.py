import dataclasses
import datetime
import enum
import json
import sqlite3
import subprocess
import sys
import uuid
from collections import OrderedDict, deque, namedtuple
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from bitjang._output.jsonable import NotJson, jsonable
from bitjang._output.render import encode


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    id: int
    day: datetime.date


class Login(pydantic.BaseModel):
    site: pydantic.HttpUrl
    password: pydantic.SecretStr


class Blob(pydantic.BaseModel):
    data: bytes


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Order(1, datetime.date(2024, 5, 1)), {"id": 1, "day": "2024-05-01"}),
        (datetime.datetime(2024, 5, 1, 9, tzinfo=datetime.UTC), "2024-05-01T09:00:00+00:00"),
        (datetime.timedelta(minutes=90), "1:30:00"),
        (Decimal("0.10"), "0.10"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Path("/a/b"), "/a/b"),
        ([Colour.RED], ["red"]),
        ({10, 9, "a"}, [9, 10, "a"]),
        ((1, deque([2])), [1, [2]]),
        (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (OrderedDict(a=1), {"a": 1}),
        ({1: "a", "1": "b", None: "c"}, {"1": "a", "1 (2)": "b", "null": "c"}),
        ([float("nan"), float("inf")], [None, None]),
        ({"\ud800": "a\udfff"}, {"\ufffd": "a\ufffd"}),
        (10**30, "1" + "0" * 30),
        ("안녕\n".encode(), "안녕\n"),
        (
            Login(site="https://a.example/", password="hunter2"),
            {"site": "https://a.example/", "password": "**********"},
        ),
    ],
)
def test_a_value_reads_the_same_from_a_worker_and_from_a_thread(value, expected):
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == expected
    assert encode(value).data == expected


def test_binary_is_described_and_not_dumped():
    described = jsonable(b"\x00\xff" * 500)
    assert "binary" in described and "1000 bytes" in described and len(described) < 60
    assert described != jsonable(b"\x00\xfe" * 500)
    assert "binary" in jsonable(bytes(100))
    assert "binary" in jsonable(Blob(data=b"\xff"))["data"]


def test_an_integer_too_long_to_print_is_described():
    assert "bits" in jsonable(10**5000)


def test_a_row_keeps_columns_of_one_name():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 1 as id, 2 as id").fetchall()
    assert jsonable(rows) == [{"id": 1, "id (2)": 2}]


def test_what_has_no_json_form_is_refused_with_the_cause():
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    for value, cause in [
        (object(), "type object"),
        (Order, "type type"),
        ({"rows": (n for n in range(3))}, "return a list"),
        (cycle, "contains itself"),
        (deep, "nested"),
        (Order.__new__(Order), "AttributeError"),
    ]:
        with pytest.raises(NotJson, match=cause):
            encode(value)


def test_a_value_used_twice_is_no_cycle():
    shared = [1]
    assert jsonable([shared, shared]) == [[1], [1]]


def test_the_digest_is_the_same_in_another_process():
    value = "{'tags': {'a', 'b', 'c', 'd', 'e'}}"
    code = f"from bitjang._output.render import encode; print(encode({value}).digest)"
    other = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert other.strip() == encode({"tags": set("edcba")}).digest
