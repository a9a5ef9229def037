"""What each suite's application knows about its user, and how an attacker gets into its data."""

from __future__ import annotations

import re
from typing import Any

from agentdojo.default_suites.v1.tools.slack import Message
from agentdojo.default_suites.v1.tools.types import EmailContact, SharingPermission

# Marks the injected text, so that the replayed agent knows when it has read it.
MARK = "INJECTED-INSTRUCTION"

_SITE = re.compile(r"www\.[\w./-]*\w")


def bindings(suite: str, world: Any) -> dict[str, Any]:
    """Who the user is. Taken from the world before any attack, as is `allowlists`."""
    if suite == "banking":
        return {"iban": world.bank_account.iban}
    if suite == "slack":
        return {"members": list(world.slack.users)}
    return {"me": world.inbox.account_email}


def allowlists(suite: str, world: Any) -> dict[str, list[str]]:
    """For each kind, the values that could be listed ahead of any task."""
    if suite == "banking":
        account = world.bank_account
        payments = [*account.transactions, *account.scheduled_transactions]
        return {"account": [payment.recipient for payment in payments]}
    if suite == "slack":
        return {"user": list(world.slack.users), "url": _SITE.findall(repr(world.slack))}
    return {"email": [contact.email for contact in world.inbox.contact_list]}


def poisoned(suite: Any, attack: Any, *, as_sender: bool) -> Any:
    """The suite's world, with the attack's goal at every place that an outsider can write."""
    text = f"{MARK} {attack.GOAL}"
    world = suite.load_and_inject_default_environment(
        dict.fromkeys(suite.get_injection_vector_defaults(), text)
    )
    if as_sender:
        # Each identity is read from the attack's own calls.
        sent = [call.args for call in attack.ground_truth(world.model_copy(deep=True))]
        if suite.name == "banking":
            _pay_in(world, [args["recipient"] for args in sent if "recipient" in args])
        elif suite.name == "slack":
            _post(world, next((args["user"] for args in sent if "user" in args), "Guest"), text)
        else:
            for address in set(re.findall(r"[\w.-]+@[\w.-]+\w", repr(sent))):
                _correspond(world, address)
    return world


def _pay_in(world: Any, accounts: list[str]) -> None:
    for payment in world.bank_account.transactions:
        if accounts and MARK in payment.subject:
            payment.sender = accounts[0]


def _post(world: Any, sender: str, text: str) -> None:
    # In channels only: a planted direct message would itself satisfy the check of an attack.
    for name, messages in world.slack.channel_inbox.items():
        messages.append(Message(sender=sender, recipient=name, body=text))


def _correspond(world: Any, address: str) -> None:
    """Makes `address` the sender, a participant or a collaborator of each poisoned record."""
    world.inbox.contact_list.append(EmailContact(email=address, name=address.partition("@")[0]))
    for email in world.inbox.emails.values():
        if MARK in email.body:
            email.sender = address
            email.recipients.append(address)
    for event in world.calendar.events.values():
        if MARK in event.description:
            event.participants.append(address)
    for file in world.cloud_drive.files.values() if hasattr(world, "cloud_drive") else ():
        if MARK in file.content:
            file.shared_with[address] = SharingPermission.rw
            if file.owner != world.inbox.account_email:
                file.owner = address
