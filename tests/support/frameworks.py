"""Runs plain functions as each framework's own tools, under its adapter and a scripted model.

A script is a list of turns: text, a call `(tool, args, id)`, or a list of calls. In its place,
`Served` has the framework's real model class ask a loopback provider.

A history is a list of `(kind, text)`, which each framework puts into its own messages. The kind is
"user", "assistant", "attachment", "summary", "search" (which the provider ran) or a tool's name.
"""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction

from support import providers

from bitjang import Guard
from bitjang.adapters.messages import (
    aanswer,
    answer,
    anthropic_tools,
    openai_tools,
    responses_tools,
)
from bitjang.agent import arun_agent, astream_agent, run_agent, stream_agent

os.environ.update(LANGSMITH_TRACING="false", PYDANTIC_AI_NO_VERSION_CHECK="1")
MODEL, TOKENS = "test-model", (100, 10)
PICTURE = "data:image/png;base64,AAAA"


@dataclass
class Request:
    """What the model was sent. `results` maps a call's id to (text, is_error or None)."""

    system: str
    tools: dict
    results: dict


class Script:
    def __init__(self, *turns, streamed=False):
        self.turns, self.requests, self.streamed = iter(turns), [], streamed

    def answer(self, request):
        """Text, or a list of calls."""
        self.requests.append(request)
        turn = next(self.turns, "Done.")
        turn = turn(request) if callable(turn) else turn
        return [turn] if isinstance(turn, tuple) else turn

    @property
    def results(self):
        return {id: each for request in self.requests for id, each in request.results.items()}

    def text(self, id):
        return self.results[id][0]


@dataclass
class Served:
    """`api` is "anthropic", "openai" (Chat Completions) or "responses"."""

    provider: providers.Provider
    api: str
    streamed: bool = False

    def client(self, asynchronous=True):
        return self.provider.client(self.api, asynchronous=asynchronous)


@dataclass
class Invocation:
    """`delays` maps a call's id to the seconds for which middleware holds it before the guard.

    `added` is a message that middleware adds in the user's name, after the model's first turn.
    """

    prompt: str
    context: object
    history: list
    delays: dict
    added: str | None = None


def as_text(args):
    return args if isinstance(args, str) else json.dumps(args)


def chat_messages(history, **own):
    """In the format of Chat Completions. `own` makes a message for each kind that it lacks."""
    messages = []
    for number, (kind, text) in enumerate(history):
        if kind in own:
            messages.append(own[kind](text))
        elif kind in ("user", "assistant"):
            messages.append({"role": kind, "content": text})
        elif kind == "attachment":
            image = {"type": "image_url", "image_url": {"url": PICTURE}}
            messages.append({"role": "user", "content": [image]})
        else:
            function = {"name": kind, "arguments": "{}"}
            call = {"id": f"old{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": text, "tool_call_id": call["id"]})
    return messages


def anthropic_messages(history):
    messages = []
    for number, (kind, text) in enumerate(history):
        if kind in ("user", "assistant"):
            messages.append((kind, text))
        elif kind == "attachment":
            source = {"type": "text", "media_type": "text/plain", "data": text}
            messages.append(("user", [{"type": "document", "source": source}]))
        elif kind == "summary":
            messages.append(("assistant", [{"type": "compaction", "content": text}]))
        elif kind == "search":
            messages.append(("assistant", providers.search_blocks(text)))
        else:
            call = {"type": "tool_use", "name": kind, "input": {}, "id": f"old{number}"}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            messages += [("assistant", [call]), ("user", [result])]
    return [{"role": role, "content": content} for role, content in messages]


class Framework:
    """`run` gives the answer. `past` is the text of a tool result in an earlier exchange."""

    flags_errors = True
    apis = ("anthropic", "openai", "responses")

    def __init__(self, asynchronous):
        self.asynchronous = asynchronous

    def run(
        self,
        guard,
        functions,
        script,
        prompt="Go.",
        *,
        context=None,
        past=None,
        history=(),
        delays=None,
        added=None,
    ):
        if past is not None:
            history = [("user", "Look."), ("earlier", past), ("assistant", "I looked.")]
        invocation = Invocation(prompt, context, list(history), delays or {}, added)
        return self.invoke(guard, [self.tool(each) for each in functions], script, invocation)

    def invoke(self, guard, tools, script, invocation):
        result = self.start(guard, tools, script, invocation)
        return self.output(asyncio.run(result) if self.asynchronous else result)

    def tool(self, function):
        return function

    def context(self, given):
        """The application's own context, from what functions for `bind` and `id` are given."""
        return given


def langchain_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_tool

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self.bind(tools=[convert_to_openai_tool(each)["function"] for each in tools])

        def _generate(self, messages, stop=None, run_manager=None, tools=()):
            results = [each for each in messages if each.type == "tool"]
            turn = script.answer(
                Request(
                    messages[0].text if messages[0].type == "system" else "",
                    {each["name"]: each["parameters"] for each in tools},
                    {each.tool_call_id: (each.content, each.status == "error") for each in results},
                )
            )
            calls = [] if isinstance(turn, str) else turn
            calls = [{"name": name, "args": args, "id": id} for name, args, id in calls]
            message = AIMessage(
                turn if isinstance(turn, str) else "",
                tool_calls=[each for each in calls if isinstance(each["args"], dict)],
                invalid_tool_calls=[each for each in calls if isinstance(each["args"], str)],
                response_metadata={"model_name": MODEL},
                usage_metadata={"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
            )
            return ChatResult(generations=[ChatGeneration(message=message)])

    class Streaming(Model):
        streaming: bool = False

        def _stream(self, messages, stop=None, run_manager=None, tools=()):
            message = self._generate(messages, tools=tools).generations[0].message
            yield ChatGenerationChunk(message=AIMessageChunk(message.content))
            for index, call in enumerate([*message.tool_calls, *message.invalid_tool_calls]):
                sent = {"name": call["name"], "args": as_text(call["args"]), "id": call["id"]}
                chunk = AIMessageChunk("", tool_call_chunks=[sent | {"index": index}])
                yield ChatGenerationChunk(message=chunk)

    return Streaming(streaming=True) if script.streamed else Model()


def real_langchain_model(served):
    options = {"model": MODEL, "api_key": providers.KEY, "streaming": served.streamed}
    if served.api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(base_url=served.provider.url, max_retries=0, **options)
    from langchain_openai import ChatOpenAI

    url, responses = f"{served.provider.url}/v1", served.api == "responses"
    # At any address but OpenAI's own, a stream reports its usage only if that is asked for.
    options["stream_usage"] = True
    return ChatOpenAI(base_url=url, use_responses_api=responses, max_retries=0, **options)


class LangChain(Framework):
    @property
    def guard(self):
        from bitjang.adapters.langchain import LangChainGuard

        return LangChainGuard

    def tool(self, function):
        from langchain_core.tools import tool

        return tool(function, description=function.__doc__ or "A tool.")

    def graph(self, guard, tools, model, delays, added):
        from langchain.agents import create_agent
        from langchain.agents.middleware import AgentMiddleware, before_model

        @before_model
        def add(state, runtime):
            return {"messages": [("user", added)]} if state["messages"][-1].type == "tool" else None

        class Delay(AgentMiddleware):
            def wrap_tool_call(self, request, handler):
                time.sleep(delays.get(request.tool_call["id"], 0))
                return handler(request)

            async def awrap_tool_call(self, request, handler):
                await asyncio.sleep(delays.get(request.tool_call["id"], 0))
                return await handler(request)

        middleware = [Delay()] * bool(delays) + [add] * bool(added) + [guard]
        return create_agent(model, tools, system_prompt="Be brief.", middleware=middleware)

    def start(self, guard, tools, script, invocation):
        from langchain_core.messages import AIMessage, HumanMessage

        messages = chat_messages(
            [*invocation.history, ("user", invocation.prompt)],
            summary=lambda text: HumanMessage(text, additional_kwargs={"lc_source": "summary"}),
            search=lambda text: AIMessage(
                providers.search_blocks(text), response_metadata={"model_provider": "anthropic"}
            ),
        )
        make = real_langchain_model if isinstance(script, Served) else langchain_model
        graph = self.graph(guard, tools, make(script), invocation.delays, invocation.added)
        invoke = graph.ainvoke if self.asynchronous else graph.invoke
        return invoke({"messages": messages}, context=invocation.context)

    def output(self, result):
        return result["messages"][-1].text

    def context(self, given):
        return given.context


class LangGraph(LangChain):
    def graph(self, guard, tools, model, delays, added):
        from langgraph.graph import END, START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition
        from langgraph.types import Send

        bound, node = guard.bind_tools(model, tools), guard.tool_node(tools)

        def delayed(calls: list):
            time.sleep(delays.get(calls[0]["id"], 0))
            return node.invoke(calls)

        async def adelayed(calls: list):
            await asyncio.sleep(delays.get(calls[0]["id"], 0))
            return await node.ainvoke(calls)

        def one_task_for_each_call(state):
            return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END

        def messages(state):
            later = [("user", added)] if added and state["messages"][-1].type == "tool" else []
            return [("system", "Be brief."), *state["messages"], *later]

        def ask(state):
            return {"messages": bound.invoke(messages(state))}

        async def aask(state):
            return {"messages": await bound.ainvoke(messages(state))}

        graph = StateGraph(MessagesState)
        graph.add_node("model", aask if self.asynchronous else ask)
        graph.add_node("tools", (adelayed if self.asynchronous else delayed) if delays else node)
        graph.add_edge(START, "model").add_edge("tools", "model")
        route = one_task_for_each_call if delays else tools_condition
        return graph.add_conditional_edges("model", route).compile()


def pydantic_model(script):
    from pydantic_ai import messages
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from pydantic_ai.usage import RequestUsage

    def answer(history, info):
        parts = [p for each in history for p in each.parts if p.part_kind == "tool-return"]
        return script.answer(
            Request(
                info.instructions or "",
                {each.name: each.parameters_json_schema for each in info.function_tools},
                {each.tool_call_id: (each.content, each.outcome != "success") for each in parts},
            )
        )

    def respond(history, info):
        turn = answer(history, info)
        if isinstance(turn, str):
            parts = [messages.TextPart(turn)]
        else:
            parts = [messages.ToolCallPart(*call) for call in turn]
        return messages.ModelResponse(parts, usage=RequestUsage(input_tokens=100, output_tokens=10))

    async def stream(history, info):
        turn = answer(history, info)
        if isinstance(turn, str):
            yield turn
            return
        for index, (name, args, id) in enumerate(turn):
            yield {index: DeltaToolCall(name, as_text(args), tool_call_id=id)}

    return FunctionModel(respond, stream_function=stream, model_name=MODEL)


def real_pydantic_model(served):
    if served.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=served.client()))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if served.api == "responses" else OpenAIChatModel
    return kind(MODEL, provider=OpenAIProvider(openai_client=served.client()))


def pydantic_messages(history):
    from pydantic_ai import messages as m

    messages = []
    for number, (kind, text) in enumerate(history):
        id = f"old{number}"
        if kind in ("user", "attachment"):
            content = text if kind == "user" else [m.BinaryContent.from_data_uri(PICTURE)]
            messages.append(m.ModelRequest([m.UserPromptPart(content)]))
        elif kind in ("assistant", "summary"):
            part = m.TextPart(text) if kind == "assistant" else m.CompactionPart(text)
            messages.append(m.ModelResponse([part]))
        elif kind == "search":
            parts = [m.NativeToolCallPart(kind, {}, id), m.NativeToolReturnPart(kind, text, id)]
            messages.append(m.ModelResponse(parts))
        else:
            messages.append(m.ModelResponse([m.ToolCallPart(kind, {}, id)]))
            messages.append(m.ModelRequest([m.ToolReturnPart(kind, text, id)]))
    return messages


class PydanticAI(Framework):
    @property
    def guard(self):
        from bitjang.adapters.pydantic_ai import PydanticAIGuard

        return PydanticAIGuard

    def start(self, guard, tools, script, invocation):
        from pydantic_ai import Agent
        from pydantic_ai.capabilities import AbstractCapability

        class Middleware(AbstractCapability):
            async def before_tool_execute(self, ctx, *, call, tool_def, args):
                await asyncio.sleep(invocation.delays.get(call.tool_call_id, 0))
                if invocation.added:
                    ctx.enqueue(invocation.added)
                return args

        async def watch(ctx, events):
            async for _ in events:
                pass

        served = isinstance(script, Served)
        agent = Agent(
            real_pydantic_model(script) if served else pydantic_model(script),
            instructions="Be brief.",
            tools=tools,
            capabilities=[guard, Middleware()]
            if invocation.delays or invocation.added
            else [guard],
        )
        return (agent.run if self.asynchronous else agent.run_sync)(
            invocation.prompt,
            deps=invocation.context,
            message_history=pydantic_messages(invocation.history),
            event_stream_handler=watch if script.streamed else None,
        )

    def output(self, result):
        return result.output

    def context(self, given):
        return given.deps


def openai_model(script):
    from agents import Usage, set_tracing_disabled, testing

    # Its variable would not do, since every test starts without the OPENAI_ ones.
    set_tracing_disabled(True)

    def respond(call):
        outputs = [each for each in call.input if each.get("type") == "function_call_output"]
        turn = script.answer(
            Request(
                call.system_instructions or "",
                {each.name: each.params_json_schema for each in call.tools},
                {each["call_id"]: (each["output"], None) for each in outputs},
            )
        )
        if isinstance(turn, str):
            return [testing.assistant_message(turn)]
        return [testing.function_call(name, args, call_id=id) for name, args, id in turn]

    usage = Usage(requests=1, input_tokens=100, output_tokens=10, total_tokens=110)
    model = testing.ScriptedModel([testing.ModelStep.respond(respond)] * 30, default_usage=usage)
    model.model = MODEL
    return model


def real_openai_model(served):
    from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel, set_tracing_disabled

    set_tracing_disabled(True)
    kind = OpenAIResponsesModel if served.api == "responses" else OpenAIChatCompletionsModel
    return kind(MODEL, served.client())


def response_items(history):
    items = []
    for number, (kind, text) in enumerate(history):
        if kind in ("user", "assistant"):
            items.append({"role": kind, "content": text})
        elif kind == "attachment":
            image = {"type": "input_image", "image_url": PICTURE}
            items.append({"role": "user", "content": [image]})
        elif kind == "summary":
            items.append({"type": "compaction", "encrypted_content": text})
        elif kind == "search":
            items.append(providers.search_item(text))
        else:
            id = f"old{number}"
            items.append({"type": "function_call", "name": kind, "arguments": "{}", "call_id": id})
            items.append({"type": "function_call_output", "call_id": id, "output": text})
    return items


class OpenAIAgents(Framework):
    flags_errors = False
    apis = ("openai", "responses")

    @property
    def guard(self):
        from bitjang.adapters.openai_agents import OpenAIAgentsGuard

        return OpenAIAgentsGuard

    def tool(self, function):
        from agents import function_tool

        return function_tool(function)

    def start(self, guard, tools, script, invocation):
        from agents import Agent, RunHooks

        class Delay(RunHooks):
            async def on_tool_start(self, context, agent, tool):
                await asyncio.sleep(invocation.delays.get(context.tool_call_id, 0))

        def add(call):
            if call.model_data.input[-1].get("type") == "function_call_output":
                call.model_data.input += [{"role": "user", "content": invocation.added}]
            return call.model_data

        async def stream():
            result = guard.run_streamed(agent, sent, **options)
            async for _ in result.stream_events():
                pass
            return result

        sent, served = invocation.prompt, isinstance(script, Served)
        if invocation.history:
            sent = response_items([*invocation.history, ("user", sent)])
        model = real_openai_model(script) if served else openai_model(script)
        agent = Agent("main", instructions="Be brief.", tools=tools, model=model)
        agent.model_settings.include_usage = True
        options = {"context": invocation.context, "max_turns": 30}
        if invocation.delays:
            options["hooks"] = Delay()
        if invocation.added:
            options["run_config"] = {"call_model_input_filter": add}
        if script.streamed:
            return stream() if self.asynchronous else asyncio.run(stream())
        return (guard.run if self.asynchronous else guard.run_sync)(agent, sent, **options)

    def output(self, result):
        return result.final_output


def provider_for(script):
    def respond(body):
        tools = [tool.get("function", tool) for tool in body.get("tools", ())]
        results = providers.results(providers.history_of(body))
        return script.answer(
            Request(
                providers.system_of(body),
                {each["name"]: each.get("input_schema", each.get("parameters")) for each in tools},
                {id: (text, is_error) for id, text, is_error in results},
            )
        )

    return providers.Provider([respond] * 30)


class OnAClient(Framework):
    """It has no scripted model, so a script is served to it in the format of `apis[0]`."""

    def invoke(self, guard, tools, script, invocation):
        if isinstance(script, Served):
            return super().invoke(guard, tools, script, invocation)
        with provider_for(script) as provider:
            return self.invoke(guard, tools, Served(provider, self.apis[0]), invocation)


class Anthropic(OnAClient):
    apis = ("anthropic",)

    @property
    def guard(self):
        from bitjang.adapters.anthropic import AnthropicGuard

        return AnthropicGuard

    def tool(self, function):
        from anthropic import beta_async_tool, beta_tool

        decorate = beta_async_tool if iscoroutinefunction(function) else beta_tool
        # From Python 3.13 the SDK's cache keeps the stack that made a tool, with its locals.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(decorate, function).result()

    def start(self, guard, tools, served, invocation):
        runner = guard.tool_runner(
            served.client(self.asynchronous),
            model=MODEL,
            max_tokens=1000,
            system="Be brief.",
            tools=tools,
            messages=anthropic_messages([*invocation.history, ("user", invocation.prompt)]),
            context=invocation.context,
            thread=False,
            stream=served.streamed,
        )
        if invocation.added:  # Only for a sync client.
            added = {"role": "user", "content": invocation.added}
            runner.append_messages(next(runner), runner.generate_tool_call_response(), added)
        return runner.until_done()

    def output(self, result):
        return "".join(block.text for block in result.content if block.type == "text")


class PlainGuard(ExitStack):
    """Is made as an adapter is, for the entry points that take a `Run`."""

    def __init__(self, policy, agent, id=None, provide=None, **options):
        super().__init__()
        self._policy, self._agent, self._id, self._guard = policy, agent, id, None
        self._provide, self._options = provide, options

    def start(self, functions, prompt):
        self._guard = self._guard or self.enter_context(
            Guard(self._policy, functions, **self._options)
        )
        return self._guard.start(self._agent, prompt=prompt, id=self._id, provide=self._provide)

    def reload(self):
        self._guard.reload()


async def last_result(events):
    return [event async for event in events][-1].result


class Loop(OnAClient):
    """The built-in loop."""

    guard = PlainGuard

    def __init__(self, asynchronous, api):
        self.asynchronous, self.apis = asynchronous, (api,)

    def messages(self, history):
        own = {"anthropic": anthropic_messages, "responses": response_items}
        return own.get(self.apis[0], chat_messages)(history)

    def start(self, guard, tools, served, invocation):
        model = served.provider.model(served.api, asynchronous=self.asynchronous)
        run, history = guard.start(tools, invocation.prompt), self.messages(invocation.history)
        if served.streamed and self.asynchronous:
            return last_result(astream_agent(run, model, history=history or None))
        if served.streamed:
            return [*stream_agent(run, model, history=history or None)][-1].result
        return (arun_agent if self.asynchronous else run_agent)(run, model, history=history or None)

    def output(self, result):
        return result.text


class HandWritten(Loop):
    """A loop of the application's own, around `answer`."""

    def invoke(self, guard, tools, script, invocation):
        if not isinstance(script, Served):
            return super().invoke(guard, tools, script, invocation)
        run, client = guard.start(tools, invocation.prompt), script.client(asynchronous=False)
        history = self.messages([*invocation.history, ("user", invocation.prompt)])
        while True:
            if script.api == "anthropic":
                ask = partial(client.messages.create, tools=anthropic_tools(run), max_tokens=1000)
            elif script.api == "openai":
                ask = partial(client.chat.completions.create, tools=openai_tools(run))
            else:
                ask = partial(client.responses.create, tools=responses_tools(run))
            key = "input" if script.api == "responses" else "messages"
            response = ask(model=MODEL, **{key: history})
            turn = (
                asyncio.run(aanswer(run, response)) if self.asynchronous else answer(run, response)
            )
            history += turn.messages
            if turn.stop is not None:
                return turn.text


class Batch(Framework):
    """`call_batch`, given each turn of a script."""

    guard, apis = PlainGuard, ()

    def invoke(self, guard, tools, script, invocation):
        run, results = guard.start(tools, invocation.prompt), {}
        while not isinstance(calls := script.answer(Request("", {}, dict(results))), str):
            outcomes = (
                asyncio.run(run.acall_batch(calls)) if self.asynchronous else run.call_batch(calls)
            )
            for (_, _, id), outcome in zip(calls, outcomes, strict=True):
                results[id] = outcome.text, outcome.is_error
        return calls


def _in_both_modes(name, make):
    return {f"{name}-sync": make(False), f"{name}-async": make(True)}


FRAMEWORKS = {}
for _kind in (LangChain, LangGraph, PydanticAI, OpenAIAgents, Anthropic):
    FRAMEWORKS |= _in_both_modes(_kind.__name__, _kind)
# The adapters, and every other way to run a model's turn.
ENTRY_POINTS = FRAMEWORKS | _in_both_modes("call_batch", Batch)
for _api in providers.APIS:
    ENTRY_POINTS |= _in_both_modes(f"loop-{_api}", partial(Loop, api=_api))
    ENTRY_POINTS |= _in_both_modes(f"answer-{_api}", partial(HandWritten, api=_api))
