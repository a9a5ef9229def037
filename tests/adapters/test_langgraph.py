"""Graphs of the application's own, with `bind_tools` and `tool_node`."""

import threading

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from support.frameworks import Script, langchain_model
from support.project import read, write

from bitjang.adapters.langchain import LangChainGuard

GO = {"messages": [("user", "Go.")]}
PAY, ASK = ("pay", {"amount": 1}, "c1"), ("ask", {}, "c2")
TOOLS = {"pay": write("amount"), "ask": read()}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(description="Pays.")
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


@tool(description="Asks the user.")
def ask() -> str:
    return interrupt("Which?")


def one_turn(bound, node, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": bound(state["messages"])})
    graph.add_node("tools", node)
    return graph.add_edge(START, "model").add_edge("model", "tools").compile(**options)


@pytest.mark.parametrize("id", [None, "chat"])
def test_resuming_after_an_interrupt_does_not_repeat_the_turns_write(adapter, pay, paid, id):
    guard, thread = adapter(LangChainGuard, TOOLS, id=id), {"configurable": {"thread_id": "t"}}
    bound = guard.bind_tools(langchain_model(Script([PAY, ASK])), [pay, ask])
    graph = one_turn(bound.invoke, guard.tool_node([pay, ask]), checkpointer=InMemorySaver())
    result = graph.invoke(GO, thread)
    if "__interrupt__" in result:
        result = graph.invoke(Command(resume="north"), thread)
    assert paid == [1]
    assert ("north" if id else "name the run") in result["messages"][-1].text


def test_the_usual_options_and_a_plain_string_are_taken(adapter, pay, paid):
    guard, model, given = adapter(LangChainGuard, TOOLS), langchain_model(Script(PAY)), []

    def bind_tools(self, tools, **options):
        return RunnableLambda(lambda sent: given.append((sent[1:], options)) or self.invoke(sent))

    type(model).bind_tools = bind_tools
    bound = guard.bind_tools(model, [pay], tool_choice="any")
    node = guard.tool_node([pay], handle_tool_errors=True)
    one_turn(lambda messages: bound.invoke("Pay."), node).invoke(GO)
    (((message,), options),) = given
    assert (message.text, options, paid) == ("Pay.", {"tool_choice": "any"}, [1])


def test_parallel_branches_keep_their_own_tools_and_turns(adapter, project, pay, paid):
    @tool(description="Looks.")
    def look() -> str:
        return "seen"

    guard = adapter(LangChainGuard, {"pay": write("amount"), "look": read()})
    both, graph = threading.Barrier(2, timeout=30), StateGraph(MessagesState)

    def branch(own, call):
        def reply(request):
            both.wait()
            return call

        bound, node = (
            guard.bind_tools(langchain_model(Script(reply)), [own]),
            guard.tool_node([own]),
        )

        def work(state):
            turn = bound.invoke(state["messages"])
            both.wait()
            return node.invoke({"messages": [*state["messages"], turn]})

        graph.add_node(own.name, work).add_edge(START, own.name)

    branch(pay, PAY)
    branch(look, ("look", {}, "c1"))
    graph.compile().invoke(GO)
    assert paid == [1] and [record["status"] for record in project.records()] == ["ok", "ok"]
