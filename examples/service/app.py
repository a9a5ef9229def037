"""A support chat for two shops, with the page on which their managers approve refunds."""

import asyncio
import json
import logging
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Annotated

import stand_ins
from database import Chat, chats_of, connect, create_tables
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from models import choose_model
from stand_ins import Customer, signed_in_customer, signed_in_staff

from bitjang import BitjangError, Guard
from bitjang.agent import astream_agent
from bitjang.web import approvals_app

HERE = Path(__file__).parent
POLICY = HERE / "policy.yaml"
sys.path.append(str(HERE.parent / "support_agent"))
from tools import get_order, list_orders, refund, verify_identity  # noqa: E402

logging.basicConfig()
logging.getLogger("bitjang").setLevel(logging.INFO)
log = logging.getLogger("uvicorn.error")
# One guard for each worker. They share conversations, totals and requests through the store.
guard = Guard(POLICY, [verify_identity, list_orders, get_order, refund])
model_label, new_model = choose_model()


async def converse(chat: Chat, message: str = ""):
    """Has the agent answer `message`, or go on where it stopped. Gives what the customer sees."""
    # These come from the sign-in, and never from the message.
    bind = {"tenant": chat.tenant, "customer": chat.customer}
    async with connect() as db:
        run = await guard.astart(
            "support", id=chat.run_id, prompt=message, bind=bind, provide={"db": db}
        )
        async with run, aclosing(astream_agent(run, new_model(), keep=True)) as events:
            if message:
                yield await chat.add(db, type="customer", text=message)
            said = ""
            async for event in events:
                if event.type == "text":
                    said += event.text
                    yield {"type": "text", "text": event.text}
                    continue
                if said:
                    yield await chat.add(db, type="agent", text=said)
                    said = ""
                if event.type == "call":
                    yield {"type": "call", "tool": event.tool}
                elif event.type == "outcome":
                    # An outcome's `reason` cites the policy, and is not for a customer.
                    status = event.outcome.status
                    yield await chat.add(db, type="outcome", tool=event.tool, status=status)
                else:
                    yield await chat.add(db, type="done", stop=event.result.stop)


async def go_on(approval):
    """Once a manager has decided, the refund is made or refused, even if the customer has left."""
    async for _ in converse(Chat.of(approval)):
        pass


@asynccontextmanager
async def lifespan(app):
    await create_tables()
    async with guard:
        # Each worker watches for itself, since a request would reach only one of them.
        watcher = asyncio.create_task(guard.awatch())
        yield
        watcher.cancel()


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.include_router(stand_ins.router)
app.mount("/approvals", approvals_app(guard, signed_in_staff, on_decision=go_on))
app.mount("/static", StaticFiles(directory=HERE / "static"))

SignedIn = Annotated[Customer, Depends(signed_in_customer)]


def own_chat(name: str, customer: SignedIn) -> Chat:
    if not (len(name) <= 40 and name.replace(" ", "").replace("-", "").isalnum()):
        raise HTTPException(422, "A name has up to 40 letters, digits, spaces and hyphens.")
    return Chat(customer.tenant, customer.email, name)


OwnChat = Annotated[Chat, Depends(own_chat)]


@app.get("/")
def chat_page(customer: SignedIn):
    policy = "default-src 'self'; frame-ancestors 'none'"
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return FileResponse(HERE / "static" / "chat.html", headers=headers)


@app.get("/chats/{name}")
async def read_chat(chat: OwnChat):
    async with connect() as db:
        events, names = await chat.events(db), await chats_of(db, chat.tenant, chat.customer)
    who = {"tenant": chat.tenant, "customer": chat.customer}
    return {**who, "model": model_label, "chats": names, "events": events}


@app.post("/chats/{name}")
async def write_to_chat(
    chat: OwnChat, message: Annotated[str, Body(embed=True, max_length=4_000)] = ""
):
    """Streams JSON Lines. With no message, it goes on with an answer that was cut off."""

    async def lines():
        try:
            async with aclosing(converse(chat, message.strip())) as events:
                async for event in events:
                    yield json.dumps(event) + "\n"
        except (BitjangError, ValueError) as error:
            log.error("%s: %s", chat.run_id, error)
            yield json.dumps({"type": "error"}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")
