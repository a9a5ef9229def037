"""Short ways to use a store in a test."""

from contextlib import closing

from bitjang._db import open_database
from bitjang._store.schema import SCHEMA


def put(store, run, name, value):
    with store.transaction(run) as transaction:
        transaction.facts[name] = value


def get(store, run, name):
    with store.transaction(run) as transaction:
        return transaction.facts.get(name)


def count_up(store, run, times):
    for _ in range(times):
        with store.transaction(run) as transaction:
            transaction.facts["n"] = (transaction.facts.get("n") or 0) + 1


def rows_in(location, table):
    with closing(open_database(location, SCHEMA)) as database:
        return database.query(f"SELECT count(*) FROM bitjang_{table}")[0][0]


def let_time_pass(location, seconds):
    """Moves every stored time back, since the database has a clock of its own."""
    times = {"runs": "touched", "slots": "taken", "approvals": "created"}
    with closing(open_database(location, SCHEMA)) as database, database.transaction() as session:
        for table, column in times.items():
            session.change(
                f"UPDATE bitjang_{table} SET {column} = {column} - ?, expires = expires - ?",
                (seconds, seconds),
            )
