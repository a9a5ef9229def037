"""Runs plain functions as each framework's own tools, under its adapter and a scripted model.

A script is a list of turns: text, a call `(tool, args, id)`, or a list of calls.
"""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from support import providers

os.environ.update(
    LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_VERSION_CHECK="1"
)
MODEL, TOKENS = "test-model", (100, 10)


@dataclass
class Request:
    """What the model was sent. `results` maps a call's id to (text, is_error or None)."""

    system: str
    tools: dict
    results: dict


class Script:
    def __init__(self, *turns):
        self.turns, self.requests = iter(turns), []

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


def as_text(args):
    return args if isinstance(args, str) else json.dumps(args)


class Framework:
    """`run` gives the answer. `past` is the text of a tool result in an earlier exchange."""

    flags_errors = True

    def __init__(self, asynchronous):
        self.asynchronous = asynchronous

    def run(self, guard, functions, script, prompt="Go.", *, context=None, past=None):
        tools = [self.tool(each) for each in functions]
        result = self.start(guard, tools, script, prompt, context, past)
        return self.output(asyncio.run(result) if self.asynchronous else result)

    def context(self, given):
        """The application's own context, from what functions for `bind` and `id` are given."""
        return given


def langchain_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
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

    return Model()


class LangChain(Framework):
    @property
    def guard(self):
        from bitjang.adapters.langchain import LangChainGuard

        return LangChainGuard

    def tool(self, function):
        from langchain_core.tools import tool

        return tool(function, description=function.__doc__ or "A tool.")

    def graph(self, guard, tools, model):
        from langchain.agents import create_agent

        return create_agent(model, tools, system_prompt="Be brief.", middleware=[guard])

    def start(self, guard, tools, script, prompt, context, past):
        messages: list[Any] = [("user", prompt)]
        if past is not None:
            call = {"name": "earlier", "args": {}, "id": "old"}
            messages[:0] = [
                ("user", "Look."),
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "content": past, "tool_call_id": "old"},
                ("assistant", "I looked."),
            ]
        graph = self.graph(guard, tools, langchain_model(script))
        invoke = graph.ainvoke if self.asynchronous else graph.invoke
        return invoke({"messages": messages}, context=context)

    def output(self, result):
        return result["messages"][-1].text

    def context(self, given):
        return given.context


class LangGraph(LangChain):
    def graph(self, guard, tools, model):
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition

        bound = guard.bind_tools(model, tools)

        def ask(state):
            return {"messages": bound.invoke([("system", "Be brief."), *state["messages"]])}

        async def aask(state):
            return {"messages": await bound.ainvoke([("system", "Be brief."), *state["messages"]])}

        graph = StateGraph(MessagesState)
        graph.add_node("model", aask if self.asynchronous else ask)
        graph.add_node("tools", guard.tool_node(tools))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()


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


class PydanticAI(Framework):
    @property
    def guard(self):
        from bitjang.adapters.pydantic_ai import PydanticAIGuard

        return PydanticAIGuard

    def tool(self, function):
        return function

    def start(self, guard, tools, script, prompt, context, past):
        from pydantic_ai import Agent, messages

        history = past and [
            messages.ModelRequest([messages.UserPromptPart("Look.")]),
            messages.ModelResponse([messages.ToolCallPart("earlier", {}, "old")]),
            messages.ModelRequest([messages.ToolReturnPart("earlier", past, "old")]),
            messages.ModelResponse([messages.TextPart("I looked.")]),
        ]
        model = pydantic_model(script)
        agent = Agent(model, instructions="Be brief.", tools=tools, capabilities=[guard])
        run = agent.run if self.asynchronous else agent.run_sync
        return run(prompt, deps=context, message_history=history)

    def output(self, result):
        return result.output

    def context(self, given):
        return given.deps


def openai_model(script):
    from agents import Usage, testing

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


class OpenAIAgents(Framework):
    flags_errors = False

    @property
    def guard(self):
        from bitjang.adapters.openai_agents import OpenAIAgentsGuard

        return OpenAIAgentsGuard

    def tool(self, function):
        from agents import function_tool

        return function_tool(function)

    def start(self, guard, tools, script, prompt, context, past):
        from agents import Agent

        sent = prompt
        if past is not None:
            sent = [
                {"role": "user", "content": "Look."},
                {"type": "function_call", "name": "earlier", "arguments": "{}", "call_id": "old"},
                {"type": "function_call_output", "call_id": "old", "output": past},
                {"role": "assistant", "content": "I looked."},
                {"role": "user", "content": prompt},
            ]
        agent = Agent("main", instructions="Be brief.", tools=tools, model=openai_model(script))
        run = guard.run if self.asynchronous else guard.run_sync
        return run(agent, sent, context=context, max_turns=30)

    def output(self, result):
        return result.final_output


def provider_for(script):
    def respond(body):
        tools = [tool.get("function", tool) for tool in body.get("tools", ())]
        results = providers.results(body["messages"])
        return script.answer(
            Request(
                providers.system_of(body),
                {each["name"]: each.get("input_schema", each.get("parameters")) for each in tools},
                {id: (text, is_error) for id, text, is_error in results},
            )
        )

    return providers.Provider([respond] * 30)


class Anthropic(Framework):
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

    def run(self, guard, functions, script, prompt="Go.", *, context=None, past=None):
        messages: list[Any] = [{"role": "user", "content": prompt}]
        if past is not None:
            call = {"type": "tool_use", "name": "earlier", "input": {}, "id": "old"}
            result = {"type": "tool_result", "tool_use_id": "old", "content": past}
            messages[:0] = [
                {"role": "user", "content": "Look."},
                {"role": "assistant", "content": [call]},
                {"role": "user", "content": [result]},
                {"role": "assistant", "content": "I looked."},
            ]
        with provider_for(script) as provider:
            runner = guard.tool_runner(
                provider.client("anthropic", asynchronous=self.asynchronous),
                model=MODEL,
                max_tokens=1000,
                system="Be brief.",
                tools=[self.tool(each) for each in functions],
                messages=messages,
                context=context,
                thread=False,
            )
            last = asyncio.run(runner.until_done()) if self.asynchronous else runner.until_done()
        return last.content[0].text


FRAMEWORKS = {
    f"{kind.__name__}-{'async' if asynchronous else 'sync'}": kind(asynchronous)
    for kind in (LangChain, LangGraph, PydanticAI, OpenAIAgents, Anthropic)
    for asynchronous in (False, True)
}
