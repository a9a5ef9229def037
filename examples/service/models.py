"""The model: a provider's if SERVICE_MODEL names one, and else a script."""

import itertools
import os
import re
from functools import partial

from bitjang.agent import model_for
from bitjang.testing import ScriptedModel


def choose_model():
    """A label for the page, and a function that gives the model for one answer."""
    label = os.environ.get("SERVICE_MODEL")
    if not label:
        label = "This is a script, and no real model. It can list orders and refund one."
        return label, _scripted_model
    model = model_for(label, asynchronous=True)
    return f"Model: {label}", lambda: model


def _scripted_model():
    return ScriptedModel(itertools.repeat(partial(_scripted_turn, [])), delay=0.04)


def _scripted_turn(wanted, last):
    """It goes by the last message. `wanted` holds the order that this answer is about."""

    def field(name):
        return re.findall(rf'"{name}": ?"?([^",}}]+)', last)

    if "<tool_output" not in last:
        order, postcode = re.search(r"\bA\d+\b", last.upper()), re.search(r"\b\d{5}\b", last)
        if order and postcode:
            wanted.append(order[0])
            return [("verify_identity", {"postcode": postcode[0]}), ("list_orders", {})]
        return ("list_orders", {})
    if paid := re.search(r"refunded ([\d.]+ EUR to [\w-]+)", last):
        return f"That is done: I have refunded {paid[1]}. It should reach you within a few days."
    if field("verified") == ["false"]:
        return "That postcode is not the one that we have, so I cannot refund anything."
    if wanted:
        return ("get_order", {"order": wanted.pop()})
    if field("paid_with"):
        args = {"order": field("id")[-1], "method": field("paid_with")[0]}
        return ("refund", args | {"amount": field("total")[0]})
    if field("item"):
        orders = " and ".join(map("{} ({})".format, field("id"), field("item")))
        return f"Your orders are {orders}. For a refund, give me the order and your postcode."
    return "I am sorry, I could not do that."
