"""The support agent's tools. They check no business rule: the policy does.

SUPPORT_SMTP is the mail server's host:port.
"""

import json
import os
import smtplib
import sqlite3
import urllib.request
from decimal import Decimal
from email.message import EmailMessage
from pathlib import Path

from bitjang import ToolError


def read_article(path: str) -> str:
    """Read a help article, such as shipping.md."""
    return Path(path).read_text(encoding="utf-8")


def verify_identity(db: sqlite3.Connection, tenant: str, customer: str, postcode: str) -> dict:
    """Compare the postcode that the customer gives with the one on file."""
    query = "SELECT 1 FROM customers WHERE tenant = ? AND email = ? AND postcode = ?"
    return {"verified": db.execute(query, (tenant, customer, postcode)).fetchone() is not None}


def list_orders(db: sqlite3.Connection, tenant: str, customer: str) -> list[dict]:
    """List the customer's orders."""
    query = "SELECT id, item, tracking FROM orders WHERE tenant = ? AND customer = ?"
    return [dict(row) for row in db.execute(query, (tenant, customer))]


def get_order(db: sqlite3.Connection, tenant: str, order: str) -> dict:
    """Get an order, with its total in euros and how it was paid."""
    row = db.execute("SELECT * FROM orders WHERE tenant = ? AND id = ?", (tenant, order)).fetchone()
    if row is None:
        raise ToolError("there is no such order")
    return {name: row[name] for name in ("id", "customer", "item", "total", "paid_with")}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The policy checks the first URL. Only `isolation: sandbox` would check the next."""

    def redirect_request(self, *_):
        return None


def track_parcel(url: str) -> dict:
    """Fetch an order's tracking link."""
    with urllib.request.build_opener(_NoRedirects).open(url, timeout=5) as response:
        return json.load(response)


def refund(db: sqlite3.Connection, tenant: str, order: str, method: str, amount: Decimal) -> str:
    """Pay back some or all of an order, in euros."""
    db.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", (tenant, order, method, str(amount)))
    return f"refunded {amount} EUR to {method}"


def send_email(to: str, subject: str, body: str) -> str:
    """Send the customer an email."""
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "support@shop.example", to, subject
    message.set_content(body)
    with smtplib.SMTP(
        os.environ["SUPPORT_SMTP"], local_hostname="shop.example", timeout=10
    ) as smtp:
        smtp.send_message(message)
    return "sent"
