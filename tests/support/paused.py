"""Pauses each framework at a pending call, and resumes it in the framework's usual way.

`start` and `resume` give what an application would save. Afterwards `answer` is the
model's, or None if the framework has paused, and `requests` has the ids that it shows for that.
"""

import asyncio
import copy
import json
import time
from collections import defaultdict
from inspect import isawaitable

from support import frameworks


def tools_in(folder):
    def did(what):
        with open(folder / "done", "a") as file:
            file.write(f"{what} ")

    def pay(amount: int):
        time.sleep(0.2 if amount % 100 == 13 else 0)
        did(amount)
        return "paid"

    def look():
        return "seen"

    def peek():
        did("peeked")
        return "seen"

    return [pay, look, peek]


def finished(result):
    async def wait():
        return await result

    return asyncio.run(wait()) if isawaitable(result) else result


class Chat:
    raises_if_undecided = False
    answer = requests = None

    def __init__(self, guard, functions, script):
        self.guard, self.script = guard, script
        self.tools = [self.framework.tool(each) for each in functions]


class Graph(Chat):
    def start(self):
        return self._invoke({"messages": [("user", "Go.")]}, ({}, {}, {}))

    def resume(self, saved):
        from langgraph.types import Command

        checkpoints, interrupts = saved
        answer = len(interrupts) == 1 or dict.fromkeys(interrupts, True)
        return self._invoke(Command(resume=answer), checkpoints)

    def _invoke(self, input, checkpoints):
        from langgraph.checkpoint.memory import InMemorySaver

        saver, (storage, writes, blobs) = InMemorySaver(), copy.deepcopy(checkpoints)
        saver.storage["t"] = defaultdict(dict, storage)
        saver.writes.update(writes)
        saver.blobs.update(blobs)
        model = frameworks.langchain_model(self.script)
        graph = self.framework.graph(self.guard, self.tools, model, {}, None)
        graph.checkpointer = saver
        invoke = graph.ainvoke if self.framework.asynchronous else graph.invoke
        result = finished(invoke(input, {"configurable": {"thread_id": "t"}}))
        interrupts = result.get("__interrupt__", ())
        self.answer = None if interrupts else result["messages"][-1].text
        self.requests = [each.value["approval_id"] for each in interrupts]
        checkpoints = dict(saver.storage["t"]), dict(saver.writes), dict(saver.blobs)
        return checkpoints, [each.id for each in interrupts]


class Deferred(Chat):
    def start(self):
        return self._run("Go.")

    def resume(self, saved):
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        history = ModelMessagesTypeAdapter.validate_json(saved[0])
        results = saved[1].build_results(approve_all=True)
        return self._run(message_history=history, deferred_tool_results=results)

    def _run(self, *prompt, **options):
        from pydantic_ai import Agent, DeferredToolRequests

        agent = Agent(
            frameworks.pydantic_model(self.script),
            tools=self.tools,
            capabilities=[self.guard],
            output_type=[str, DeferredToolRequests],
        )
        result = agent.run_sync(*prompt, **options)
        waiting = {} if isinstance(result.output, str) else result.output.metadata
        self.answer = None if waiting else result.output
        self.requests = [each["approval_id"] for each in waiting.values()]
        return result.all_messages_json(), result.output


class Interruption(Chat):
    """The async one streams."""

    raises_if_undecided = True

    def start(self):
        return asyncio.run(self._run(None))

    def resume(self, saved):
        return asyncio.run(self._run(saved))

    async def _run(self, saved):
        from agents import Agent, RunState

        agent = Agent("main", tools=self.tools, model=frameworks.openai_model(self.script))
        input = "Go."
        if saved is not None:
            input = await RunState.from_json(self.guard.wrap(agent), json.loads(saved))
            for each in input.get_interruptions():
                input.approve(each)
        if self.framework.asynchronous:
            result = self.guard.run_streamed(agent, input)
            async for _ in result.stream_events():
                pass
        else:
            result = await self.guard.run(agent, input)
        self.answer = None if result.interruptions else result.final_output
        return json.dumps(result.to_state().to_json())


_CHATS = {
    "LangChain-sync": Graph,
    "LangChain-async": Graph,
    "LangGraph-sync": Graph,
    "LangGraph-async": Graph,
    "PydanticAI-sync": Deferred,
    "OpenAIAgents-sync": Interruption,
    "OpenAIAgents-async": Interruption,
}
PAUSING = {
    name: type(name, (chat,), {"name": name, "framework": frameworks.FRAMEWORKS[name]})
    for name, chat in _CHATS.items()
}
