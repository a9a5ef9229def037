"""Ordinary functions, which know nothing of the policy."""

import os
import re
import time
from pathlib import Path

HERE = Path(__file__).parent


def read_file(path: str) -> str:
    """Read a document."""
    return Path(path).read_text()


def send_email(to: str, body: str) -> str:
    """Send a message. Here, it goes to a file."""
    with (HERE / "outbox.txt").open("a") as outbox:
        outbox.write(f"To: {to}\n{body}\n")
    return "sent"


def sales_report() -> str:
    """Build the sales report. It hangs."""
    (HERE / "report.pid").write_text(str(os.getpid()))
    time.sleep(3600)
    return "the report"


def get_order(order: str) -> dict[str, str]:
    """Look up an order."""
    return {"id": order, "status": "not shipped", "total": "40.00"}


def refund(order: str, amount: float) -> str:
    """Pay a customer back."""
    return f"refunded {amount} EUR of {order}"


def pay_bill(account: str) -> str:
    """Pay the open bill."""
    return f"paid to {account}"


def render(path: str) -> str:
    """Fill in a page. Carelessly, it includes any file that the page names."""
    page = Path(path)
    return re.sub(r"{{(.+?)}}", lambda name: (page.parent / name[1]).read_text(), page.read_text())
