"""The support agent's tools. SUPPORT_DB names the database, and SUPPORT_SMTP is host:port."""

import json
import os
import smtplib
import sqlite3
import urllib.request
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

from bitjang import ToolError


def read_article(path: str) -> str:
    """Read a help article, such as shipping.md."""
    return Path(path).read_text(encoding="utf-8")


def list_orders(tenant: str, customer: str) -> list[dict]:
    """List the customer's orders."""
    with closing(sqlite3.connect(os.environ["SUPPORT_DB"])) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute(
            "SELECT id, item, total, refunded, tracking FROM orders"
            " WHERE tenant = ? AND customer = ?",
            (tenant, customer),
        )
        return [dict(row) for row in rows]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The policy checks the first URL. Only `isolation: sandbox` would check the next."""

    def redirect_request(self, *_):
        return None


def track_parcel(url: str) -> dict:
    """Fetch an order's tracking link."""
    with urllib.request.build_opener(_NoRedirects).open(url, timeout=5) as response:
        return json.load(response)


def refund(tenant: str, customer: str, order: str, amount: int) -> str:
    """Refund an order once, in whole euros."""
    with closing(sqlite3.connect(os.environ["SUPPORT_DB"])) as database, database:
        changed = database.execute(
            "UPDATE orders SET refunded = :amount WHERE tenant = :tenant AND customer = :customer"
            " AND id = :order AND refunded = 0 AND total >= :amount",
            {"tenant": tenant, "customer": customer, "order": order, "amount": amount},
        )
        if not changed.rowcount:
            raise ToolError("there is no such order, it was refunded, or it cost less than that")
    return f"refunded {amount} EUR"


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
