"""What the guard adds to a stream: the time to the first token, and the event loop's lag.

The provider is a mock in another process, which takes 50 ms to its first token. Guarded and bare
streams take turns, in changing order, through one client. The guarded time includes starting the
run. Lag is how late a timer of 5 ms fires while 200 conversations, which begin over two seconds,
all stream. Each makes one call, and then gets an answer for six seconds. Lag is measured at two
rates of words, since parsing them can keep a processor busy in the bare SDK too.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

from anthropic import AsyncAnthropic

from bitjang import Guard
from bitjang.agent import AnthropicModel, astream_agent

MODEL, PAUSE = "claude-haiku-4-5", 0.05
ROUNDS, CONVERSATIONS, RAMP, SECONDS, RATES = 40, 200, 2.0, 6, (5, 20)
FIRST_TOKEN_GOAL, LAG_GOAL, TICK = 1.2, 0.05, 0.005
# The mock answers SHORT with one word, and LONG with a call and then with words at its rate.
SHORT, LONG = "Say hello.", "Look it up, and tell me in words a second: "
numbers = itertools.count()
# From a prompt to the pieces of its answer.
Talk = Callable[[str], AsyncIterator[str]]


def frame(type: str, **fields: object) -> bytes:
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


async def turn(messages: list[dict]) -> AsyncIterator[bytes]:
    rate = messages[0]["content"].partition(LONG)[2]
    calls = bool(rate) and len(messages) == 1
    words = SECONDS * int(rate) if len(messages) > 1 else 1
    usage = {"input_tokens": 100, "output_tokens": 10}
    head = {"id": "m", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
    yield frame("message_start", message=head)
    block = call if calls else {"type": "text", "text": ""}
    yield frame("content_block_start", index=0, content_block=block)
    for number in range(words):
        await asyncio.sleep(1 / int(rate) if number else PAUSE)
        word = {"type": "text_delta", "text": "word "}
        delta = {"type": "input_json_delta", "partial_json": "{}"} if calls else word
        yield frame("content_block_delta", index=0, delta=delta)
    yield frame("content_block_stop", index=0)
    end = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield frame("message_delta", delta=end, usage=usage) + frame("message_stop")


async def serve() -> None:
    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = int(head.partition(b"content-length:")[2].split()[0])
                request = json.loads(await reader.readexactly(length))
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
                writer.write(b"transfer-encoding: chunked\r\n\r\n")
                async for data in turn(request["messages"]):
                    writer.write(b"%x\r\n%b\r\n" % (len(data), data))
                writer.write(b"0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(respond, "127.0.0.1", 0, backlog=1000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def look() -> str:
    """Looks it up."""
    return "found"


async def guarded(guard: Guard, model: AnthropicModel, named: bool, prompt: str) -> AsyncIterator:
    id = f"chat-{next(numbers)}" if named else None
    async with await guard.astart("a", prompt=prompt, id=id) as run:
        async for event in astream_agent(run, model, keep=True):
            if event.type == "text":
                yield event.text
    assert event.result.stop == "done", event.result


async def bare(client: AsyncAnthropic, tools: list[dict], prompt: str) -> AsyncIterator[str]:
    messages = [{"role": "user", "content": prompt}]
    for _ in range(1 if prompt == SHORT else 2):
        stream = await client.messages.create(
            model=MODEL, max_tokens=8192, tools=tools, messages=messages, stream=True
        )
        async for event in stream:
            if event.type == "content_block_delta" and event.delta.type == "text_delta":
                yield event.delta.text
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": await look()}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]


async def first_token(talk: Talk) -> float:
    start = perf_counter()
    (arrived,) = [perf_counter() async for _ in talk(SHORT)]
    return arrived - start


async def lag(talk: Talk, rate: int) -> tuple[float, int]:
    """The 99th percentile, and the most conversations that were streaming at one time."""
    lags, streaming, most = [], 0, 0

    async def converse(number: int) -> None:
        nonlocal streaming, most
        await asyncio.sleep(RAMP * number / CONVERSATIONS)
        words = 0
        async for _ in talk(f"{LONG}{rate}"):
            streaming += words == 0
            words, most = words + 1, max(most, streaming)
        streaming -= 1
        assert words == SECONDS * rate

    everyone = asyncio.gather(*map(converse, range(CONVERSATIONS)))
    while not everyone.done():
        start = perf_counter()
        await asyncio.sleep(TICK)
        lags.append(perf_counter() - start - TICK)
    await everyone
    return statistics.quantiles(lags, n=100)[-1], most


async def measure(guard: Guard, url: str) -> None:
    client = AsyncAnthropic(base_url=url, api_key="dummy-key", max_retries=0)
    model = AnthropicModel(client, MODEL)
    async with await guard.astart("a") as run:
        tools = run.schemas
    talks = {
        "the bare SDK": partial(bare, client, tools),
        "a run in memory": partial(guarded, guard, model, False),
        "a named run": partial(guarded, guard, model, True),
    }
    times: dict[str, list[float]] = {name: [] for name in talks}
    for order in itertools.islice(itertools.cycle(itertools.permutations(talks)), ROUNDS + 2):
        for name in order:
            times[name].append(await first_token(talks[name]))
    # The first rounds load the SDK's types and the table of prices.
    medians = {name: statistics.median(each[2:]) for name, each in times.items()}
    print(f"The first token, from a provider that takes {PAUSE * 1e3:.0f} ms:")
    for name, seconds in medians.items():
        ratio = seconds / medians["the bare SDK"]
        verdict = f"goal {FIRST_TOKEN_GOAL}: {'met' if ratio <= FIRST_TOKEN_GOAL else 'MISSED'}"
        judged = "" if name == "the bare SDK" else f"  ratio {ratio:.2f}  {verdict}"
        print(f"  {name:<18}{seconds * 1e3:7.1f} ms{judged}")
    print(f"The event loop's lag at the 99th percentile, with {CONVERSATIONS} conversations:")
    for rate, (name, talk) in itertools.product(RATES, talks.items()):
        seconds, most = await lag(talk, rate)
        met = seconds < LAG_GOAL and most == CONVERSATIONS
        verdict = f"  goal {LAG_GOAL * 1e3:.0f} ms: {'met' if met else 'MISSED'}"
        judged = "" if name == "the bare SDK" else verdict
        print(f"  {name:<18}{seconds * 1e3:7.1f} ms  {rate:2} words/s  {most} at once{judged}")


def main() -> None:
    command = [sys.executable, __file__, "serve"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider,
    ):
        policy = {
            "audit": str(Path(folder, "audit.jsonl")),
            "store": str(Path(folder, "state.db")),
            "tools": {"look": {"effect": "read", "timeout": "20s"}},
            "agents": {"a": {"tools": ["look"]}},
        }
        try:
            with Guard(policy, [look]) as guard:
                asyncio.run(measure(guard, f"http://127.0.0.1:{int(provider.stdout.readline())}"))
        finally:
            provider.kill()


if __name__ == "__main__":
    asyncio.run(serve()) if sys.argv[1:] == ["serve"] else main()
