from contextlib import closing

import pytest
from support.forks import together

from bitjang._base.errors import Unavailable
from bitjang._db import Schema, open_database

FIRST = ("CREATE TABLE notes (text TEXT)", "INSERT INTO notes VALUES ('first')")
SECOND = ("INSERT INTO notes VALUES ('second')",)


def notes(location, *steps):
    with (
        closing(open_database(location, Schema("notes", steps))) as database,
        database.transaction() as session,
    ):
        return sorted(text for (text,) in session.query("SELECT text FROM notes"))


def test_each_step_runs_once(location):
    assert notes(location, FIRST) == ["first"]
    assert notes(location, FIRST, SECOND) == ["first", "second"]
    assert notes(location, FIRST, SECOND) == ["first", "second"]


def test_a_newer_schema_is_refused(location):
    notes(location, FIRST, SECOND)
    with pytest.raises(Unavailable, match=r"version 2, from a newer Bitjang.*Upgrade"):
        notes(location, FIRST)


def test_a_step_that_fails_leaves_nothing_behind(location):
    notes(location, FIRST)
    with pytest.raises(Unavailable, match="absent"):
        notes(location, FIRST, (*SECOND, "INSERT INTO absent VALUES (1)"))
    assert notes(location, FIRST) == ["first"]


def test_components_have_their_own_versions(location):
    notes(location, FIRST, SECOND)
    schema = Schema("other", (("CREATE TABLE other (n INTEGER)",),))
    with closing(open_database(location, schema)) as database:
        with database.transaction() as session:
            assert session.change("INSERT INTO other VALUES (?)", (7,)) == 1
        assert database.query("SELECT n FROM other") == [(7,)]


def test_processes_that_start_together_migrate_once(location):
    assert together(8, lambda _: notes(location, FIRST, SECOND)) == [["first", "second"]] * 8


def test_a_deferred_change_is_seen_by_later_reads_and_fails_its_whole_transaction(location):
    with closing(open_database(location, Schema("notes", (FIRST,)))) as database:
        with pytest.raises(Unavailable, match="absent"), database.transaction() as session:
            session.defer(*SECOND)
            assert session.query("SELECT count(*) FROM notes") == [(2,)]
            session.defer(*SECOND)
            session.defer("INSERT INTO absent VALUES (1)")
        assert database.query("SELECT text FROM notes") == [("first",)]


def test_a_transaction_whose_failure_was_swallowed_does_not_commit(location):
    with (
        closing(open_database(location, Schema("notes", (FIRST,)))) as database,
        pytest.raises(Unavailable, match="absent"),
        database.transaction() as session,
    ):
        session.change(*SECOND)
        with pytest.raises(Unavailable):
            session.query("SELECT * FROM absent")
    assert notes(location, FIRST) == ["first"]


def test_a_batch_larger_than_the_sockets_buffers_goes_through_in_both_directions(location):
    text = "x" * 100_000
    with closing(open_database(location, Schema("notes", (FIRST,)))) as database:
        with database.transaction() as session:
            for _ in range(200):
                session.defer("INSERT INTO notes VALUES (?)", (text,))
                session.defer("SELECT CAST(? AS TEXT)", (text,))
        assert database.query("SELECT count(*) FROM notes") == [(201,)]
