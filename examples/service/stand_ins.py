"""Stand-ins for your sign-in and your team's chat. Anyone can be anyone here: replace this file."""

from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from bitjang.web import Person


class Customer(NamedTuple):
    tenant: str
    email: str


CUSTOMERS = {
    "kim": Customer("acme", "kim@mail.example"),
    "lee": Customer("globex", "lee@mail.example"),
}
STAFF = {
    "mia": Person("mia@acme.example", where={"tenant": "acme"}, roles=["manager"]),
    # A manager who also shops there, and so may not approve her own refunds.
    "kim": Person("kim@mail.example", where={"tenant": "acme"}, roles=["manager"]),
    "gus": Person("gus@globex.example", where={"tenant": "globex"}, roles=["manager"]),
}
router = APIRouter()


def signed_in_customer(request: Request) -> Customer:
    return CUSTOMERS.get(request.cookies.get("customer")) or _send_to_sign_in()


def signed_in_staff(request: Request) -> Person:
    return STAFF.get(request.cookies.get("staff")) or _send_to_sign_in()


def _send_to_sign_in():
    raise HTTPException(303, headers={"Location": "/sign-in"})


@router.get("/sign-in", response_class=HTMLResponse)
def sign_in_page():
    customers = [
        f'<a href="/sign-in/customer/{name}">{each.email}, a customer of {each.tenant}</a>'
        for name, each in CUSTOMERS.items()
    ]
    staff = [
        f'<a href="/sign-in/staff/{name}">{each.name}, a manager at {each.where["tenant"]}</a>'
        for name, each in STAFF.items()
    ]
    return f"""<!doctype html><html lang="en"><title>Stand-in sign-in</title>
        <meta name="viewport" content="width=device-width, initial-scale=1">
        <link rel="stylesheet" href="/static/chat.css">
        <main class="people"><h1>Sign in</h1>
        <p class="label">This is a stand-in. It has no passwords, and anyone can be anyone.</p>
        <h2>To chat</h2>{"".join(customers)}<h2>To approve refunds</h2>{"".join(staff)}</main>"""


@router.get("/sign-in/{kind}/{name}")
def sign_in(kind: str, name: str):
    """There are two cookies, so that one browser can be a customer and a manager."""
    if name not in {"customer": CUSTOMERS, "staff": STAFF}.get(kind, ()):
        raise HTTPException(404)
    response = RedirectResponse("/" if kind == "customer" else "/approvals/", 303)
    response.set_cookie(kind, name, httponly=True)
    return response


@router.post("/team-chat")
def team_chat(body: dict):
    print(f"To the team's chat: {body.get('message')!r}", flush=True)
