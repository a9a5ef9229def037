"""The application's own data: the shops' orders, and what each chat has shown.

What the model has read is not here. Bitjang keeps that with the run, in its store.
"""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple

FILE = Path(__file__).with_name("shop.db")
TABLES = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS customers (tenant, email, postcode, PRIMARY KEY (tenant, email));
CREATE TABLE IF NOT EXISTS orders (
    tenant, customer, id, item, total, paid_with, tracking, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS refunds (tenant, id, method, amount);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, tenant, customer, chat, event);
CREATE INDEX IF NOT EXISTS events_by_chat ON events (tenant, customer, chat);
INSERT OR IGNORE INTO customers VALUES
    ('acme', 'kim@mail.example', '10115'),
    ('globex', 'lee@mail.example', '80331');
INSERT OR IGNORE INTO orders VALUES
    ('acme', 'kim@mail.example', 'A1', 'kettle', 40, 'visa-4242', NULL),
    ('acme', 'kim@mail.example', 'A2', 'espresso machine', 180, 'visa-4242', NULL),
    ('globex', 'lee@mail.example', 'A3', 'tripod', 30, 'paypal', NULL),
    ('globex', 'lee@mail.example', 'A4', 'telescope', 240, 'paypal', NULL);
COMMIT;
"""


@asynccontextmanager
async def connect():
    """Tools run in other threads, several at once, so they can share no cached statement."""
    options = {"check_same_thread": False, "cached_statements": 0, "isolation_level": None}
    with closing(await asyncio.to_thread(sqlite3.connect, FILE, **options)) as db:
        db.row_factory = sqlite3.Row
        yield db


async def create_tables():
    async with connect() as db:
        await asyncio.to_thread(db.executescript, TABLES)


async def _execute(db, sql, *values):
    return await asyncio.to_thread(lambda: [row[0] for row in db.execute(sql, values)])


async def chats_of(db, tenant, customer):
    query = "SELECT DISTINCT chat FROM events WHERE tenant = ? AND customer = ? ORDER BY chat"
    return await _execute(db, query, tenant, customer)


class Chat(NamedTuple):
    tenant: str
    customer: str
    name: str

    @property
    def run_id(self):
        """It holds whose chat this is, so nobody reaches another's by choosing the same name."""
        return ":".join(self)

    @classmethod
    def of(cls, approval):
        name = approval.run.rpartition(":")[2]
        return cls(approval.labels["tenant"], approval.labels["customer"], name)

    async def add(self, db, **event):
        await _execute(db, "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", *self, json.dumps(event))
        return event

    async def events(self, db):
        query = (
            "SELECT event FROM events WHERE (tenant, customer, chat) = (?, ?, ?) ORDER BY number"
        )
        return [json.loads(each) for each in await _execute(db, query, *self)]
