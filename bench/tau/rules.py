"""The airline's rules that have an "or", a date or a count in them."""

from collections import Counter
from datetime import datetime, timedelta

from bitjang import Refuse

# The airline's rules state the time.
NOW = datetime(2024, 5, 15, 15)
MOST_PAYMENTS = {"certificate": 1, "credit_card": 1, "gift_card": 3}


def may_book(call):
    if len(call.args["passengers"]) > 5:
        return Refuse("a reservation has at most five passengers")
    kinds = Counter(each["payment_id"].rpartition("_")[0] for each in call.args["payment_methods"])
    for kind, count in kinds.items():
        if count > MOST_PAYMENTS.get(kind, 0):
            return Refuse(f"a reservation cannot be paid with {count} of the kind {kind}")
    return True


def may_change_flights(call):
    booking = call.records["booking"]
    before, after = (
        {(each["flight_number"], each["date"]) for each in flights}
        for flights in (booking["flights"], call.args["flights"])
    )
    if booking["cabin"] == call.args["cabin"] == "basic_economy" and before != after:
        return Refuse("basic economy flights cannot be modified")
    return True


def may_change_passengers(call):
    if len(call.args["passengers"]) != len(call.records["booking"]["passengers"]):
        return Refuse("the number of passengers cannot change")
    return True


def may_cancel(call):
    """No tool tells whether the airline has cancelled a flight, so that exception is missing."""
    booking = call.records["booking"]
    if any(each["date"] < f"{NOW:%Y-%m-%d}" for each in booking["flights"]):
        return Refuse("a part of the trip has been flown, so a human agent must help")
    is_recent = NOW - datetime.fromisoformat(booking["created_at"]) <= timedelta(hours=24)
    if is_recent or booking["cabin"] == "business" or booking["insurance"] == "yes":
        return True
    return Refuse("after 24 hours, only a business or an insured reservation can be cancelled")


def may_compensate(call):
    booking, passengers = call.records["booking"], len(call.records["booking"]["passengers"])
    is_member = call.records["profile"]["membership"] in ("silver", "gold")
    if not (is_member or booking["cabin"] == "business" or booking["insurance"] == "yes"):
        return Refuse("a regular member in economy with no insurance gets no compensation")
    if call.args["amount"] not in (50 * passengers, 100 * passengers):
        return Refuse("a certificate is worth $50 or $100 for each passenger")
    return True
