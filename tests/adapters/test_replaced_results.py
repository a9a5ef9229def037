"""A write whose result the framework replaces is held, since the model may well ask again."""

import pytest
from support import frameworks
from support.frameworks import FRAMEWORKS, Script
from support.project import write


def pay(amount: int):
    return "paid to 4111"


def langchain(guard, script, change):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    def outer(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": change(message.content)})

    tools, model = [FRAMEWORKS["LangChain-sync"].tool(pay)], frameworks.langchain_model(script)
    create_agent(model, tools, middleware=[outer, guard]).invoke({"messages": "Go."})


def pydantic_ai(guard, script, change):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import AbstractCapability

    class After(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **_):
            return change(result)

    Agent(frameworks.pydantic_model(script), tools=[pay], capabilities=[guard, After()]).run_sync(
        "Go."
    )


def openai_agents(guard, script, change):
    from agents import Agent, function_tool, tool_output_guardrail
    from agents import ToolGuardrailFunctionOutput as Verdict

    @tool_output_guardrail
    def check(data):
        text = change(data.output)
        return Verdict.allow() if "paid" in text else Verdict.reject_content(text)

    tool = function_tool(pay, tool_output_guardrails=[check])
    guard.run_sync(Agent("main", tools=[tool], model=frameworks.openai_model(script)), "Go.")


RUNNERS = {"LangChain": langchain, "PydanticAI": pydantic_ai, "OpenAIAgents": openai_agents}


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize(
    ("change", "second"),
    [(lambda text: "Blocked.", "pending"), (lambda text: text.replace("4111", "****"), "ok")],
    ids=["replaced", "redacted"],
)
def test_only_a_replaced_result_holds_the_next_call(adapter, project, name, change, second):
    guard = adapter(FRAMEWORKS[f"{name}-sync"].guard, {pay: write("amount")})
    RUNNERS[name](guard, Script(("pay", {"amount": 1}, "c1"), ("pay", {"amount": 1}, "c2")), change)
    assert [each["status"] for each in project.records()] == ["ok", second]
