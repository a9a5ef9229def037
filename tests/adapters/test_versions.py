import importlib
import sys
from importlib import metadata

import pytest

from bitjang.adapters._versions import require_extra


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package's metadata ahead of the installed one's."""

    def install(name, version, *requirements):
        folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        lines = [f"Name: {name}", f"Version: {version}"]
        lines += [f"Requires-Dist: {each}" for each in requirements]
        (folder / "METADATA").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        assert metadata.version(name) == version

    return install


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("anthropic", "anthropic"),
        ("langchain", "langchain"),
        ("langchain", "langchain-core"),
        ("langchain", "langgraph"),
        ("pydantic_ai", "pydantic-ai-slim"),
        ("openai_agents", "openai-agents"),
    ],
)
def test_an_adapter_refuses_an_old_framework_at_import(install, monkeypatch, module, package):
    install(package, "0.0.1")
    monkeypatch.delitem(sys.modules, f"bitjang.adapters.{module}", raising=False)
    with pytest.raises(ImportError, match=rf"needs {package} [\d.]+ or newer, but 0\.0\.1 is"):
        importlib.import_module(f"bitjang.adapters.{module}")


@pytest.mark.parametrize(
    ("module", "member"),
    [
        ("langchain", "langchain_core.tools.BaseTool._arun"),
        ("openai_agents", "agents.RunState._context"),
        ("openai_agents", "agents.FunctionTool._agent_instance"),
        ("openai_agents", "agents.FunctionTool._output_type_adapter"),
        ("_openai_agents_models", "agents.OpenAIChatCompletionsModel._fetch_response"),
        ("_openai_agents_models", "agents.OpenAIResponsesModel._fetch_response"),
    ],
)
def test_a_private_member_that_is_gone_is_named_at_import(monkeypatch, module, member):
    importlib.import_module(f"bitjang.adapters.{module}")
    monkeypatch.delattr(member)
    monkeypatch.delitem(sys.modules, f"bitjang.adapters.{module}")
    with pytest.raises(ImportError, match=".".join(member.split(".")[-2:])):
        importlib.import_module(f"bitjang.adapters.{module}")


@pytest.mark.parametrize(
    ("version", "too_old"),
    [("2.9", True), ("1.99.1", True), ("2.10", False), ("2.10.0rc1", False), ("10.0+x", False)],
)
def test_versions_are_compared_as_numbers(install, version, too_old):
    floors = ("some-sdk[fast]<11,>=2.10.0; extra == 'one'", "some-sdk>=99; extra == 'other'")
    install("bitjang", "1", *floors)
    install("some-sdk", version)
    if too_old:
        with pytest.raises(ImportError, match=r"some-sdk 2\.10\.0 or newer.*bitjang\[one\]"):
            require_extra("one")
    else:
        require_extra("one")
