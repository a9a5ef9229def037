"""Recognises the agent frameworks' tools, without importing a framework that the user has not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .._review.draft import Candidate

# An agent holds toolsets, and a toolset holds tools.
_MAX_DEPTH = 4


def framework_tools(value: Any, depth: int = 0) -> Iterator[tuple[Candidate, Any]]:
    """Yields each tool that `value` is or holds, with the function behind it if that is known."""
    inner: Iterable[Any] = ()
    if _is(value, "langchain_core", "BaseTool"):
        from ..adapters._langchain_tool import offer_of

        offer = offer_of(value, ())
        yield _tool("LangChain", offer.name, offer.description, offer.schema), offer.code
    elif _is(value, "pydantic_ai", "Tool"):
        schema = value.function_schema.json_schema
        yield _tool("Pydantic AI", value.name, value.description, schema), value.function
    elif _is(value, "agents", "FunctionTool"):
        code, schema = getattr(value, "__wrapped__", None), value.params_json_schema
        if code is not None:
            from agents.function_schema import function_schema

            # The tool's own schema is strict, so it calls every parameter required.
            schema = function_schema(code, strict_json_schema=False).params_json_schema
        yield _tool("OpenAI Agents", value.name, value.description, schema), code
    elif _is(value, "anthropic", "BaseFunctionTool"):
        yield _tool("Anthropic", value.name, value.description, value.input_schema), value.func
    elif _is(value, "pydantic_ai", "Agent"):
        inner = value.toolsets
    elif _is(value, "pydantic_ai", "FunctionToolset"):
        inner = value.tools.values()
    elif _is(value, "agents", "Agent"):
        inner = value.tools
    elif isinstance(value, list | tuple):
        inner = value
    for each in inner if depth < _MAX_DEPTH else ():
        yield from framework_tools(each, depth + 1)


def is_tool_class(cls: type) -> bool:
    return _descends(cls, "langchain_core", "BaseTool")


def is_server(value: Any) -> bool:
    return _is(value, "fastmcp", "FastMCP") or _is(value, "mcp", "MCPServer")


def start_of(server: Any) -> str:
    """The call that runs it on standard input. FastMCP's banner would look for updates online."""
    return 'run("stdio", show_banner=False)' if _is(server, "fastmcp", "FastMCP") else "run()"


def served_functions(server: Any, values: Iterable[Any]) -> list[Any]:
    """The functions behind a server's tools, resources and prompts, which its decorators return."""
    found = [each for each in values if hasattr(each, "__fastmcp__")]
    if manager := getattr(server, "_tool_manager", None):
        found += [tool.fn for tool in manager.list_tools()]
    return found


def _is(value: Any, package: str, name: str) -> bool:
    return _descends(type(value), package, name)


def _descends(cls: type, package: str, name: str) -> bool:
    return any(
        each.__name__ == name and each.__module__.partition(".")[0] == package
        for each in cls.__mro__
    )


def _tool(framework: str, name: str, description: str | None, schema: Any) -> Candidate:
    return Candidate(name, description or "", schema, note=f"The {framework} adapter runs it.")
