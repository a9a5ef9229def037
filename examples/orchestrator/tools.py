"""The sub-agents' tools. Mail goes to outbox.txt, beside this file."""

from pathlib import Path

OUTBOX = Path(__file__).with_name("outbox.txt")


def read_page(path: str) -> str:
    """Read a saved web page."""
    return Path(path).read_text(encoding="utf-8")


def send_email(to: str, body: str) -> str:
    """Send an email."""
    with OUTBOX.open("a", encoding="utf-8") as outbox:
        outbox.write(f"To: {to}\n{body}\n\n")
    return "sent"
