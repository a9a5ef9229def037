"""Runs each extra's tests with its packages at the lowest versions that pyproject.toml allows.

    python tests/floors.py [EXTRA ...]

Each extra gets an environment of its own, since one extra's floor can be too low for another:
openai-agents needs a far newer openai than Bitjang does.
"""

import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
TEST_TOOLS = ("aiosmtpd", "httpx", "hypothesis", "pytest", "pytest-timeout", "requests")
# These files hold tests for every framework, each of which has its framework in its name.
SHARED = (
    "adapters/test_every_adapter.py adapters/test_outside_text.py conformance/test_entry_points.py"
)


class Suite(NamedTuple):
    paths: str
    # Chooses among the tests in those paths, as pytest's `-k` does.
    keywords: str = ""
    # Other packages that those tests import, at any version that fits.
    packages: str = ""


SUITES = {
    "anthropic": Suite(
        f"adapters/test_anthropic.py agent/test_loop.py {SHARED}", "anthropic", "langchain openai"
    ),
    "openai": Suite("agent/test_loop.py", "not anthropic", "anthropic"),
    "mcp": Suite("mcp/test_guard.py mcp/test_http.py mcp/test_results.py", packages="selectolax"),
    "shell": Suite("rules/test_command.py"),
    "sql": Suite("rules/test_sql.py", packages="psycopg[binary]"),
    "html": Suite("output/test_html.py"),
    "postgres": Suite("store audit/test_postgres.py", "postgres"),
    "otel": Suite("call/test_telemetry.py", packages="opentelemetry-sdk"),
    "web": Suite(
        "web",
        "not browser and not postgres",
        "psycopg[binary] selectolax playwright anthropic fastapi",
    ),
    "notify": Suite("questions/test_deciding.py", "announced"),
    "claude-agent": Suite(
        "hook/test_real_clients.py", "sdk", "tree-sitter tree-sitter-bash anthropic openai"
    ),
    "langchain": Suite(
        f"adapters/test_langchain.py adapters/test_langgraph.py {SHARED}",
        "langchain or langgraph",
        "langchain-anthropic langchain-openai",
    ),
    "pydantic-ai": Suite(
        f"adapters/test_pydantic_ai.py {SHARED}", "pydantic_ai or PydanticAI", "langchain"
    ),
    "openai-agents": Suite(
        f"adapters/test_openai_agents.py {SHARED}", "openai_agents or OpenAIAgents", "langchain"
    ),
}


def at_floor(text):
    requirement = Requirement(text)
    [floor] = [each.version for each in requirement.specifier if each.operator == ">="]
    return f"{requirement.name}=={floor}"


def passes(extra, requirements):
    suite, pins = SUITES[extra], [at_floor(each) for each in requirements]
    print("==", *pins, flush=True)
    venv = ROOT / ".venv-floors" / extra
    python, uv = venv / "bin/python", (sys.executable, "-m", "uv", "--quiet")
    packages = ("-e", f".[{extra}]", *pins, *TEST_TOOLS, *suite.packages.split())
    paths = [f"tests/{path}" for path in suite.paths.split()]
    commands = [
        (*uv, "venv", "--clear", "--python", sys.executable, venv),
        (*uv, "pip", "install", "--python", python, *packages),
        (python, "-m", "pytest", "-q", "-k", suite.keywords, *paths),
    ]
    return all(subprocess.run(command, cwd=ROOT).returncode == 0 for command in commands)


def main(chosen):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    chosen = chosen or [extra for extra in extras if extra != "all"]
    if unknown := [extra for extra in chosen if extra not in SUITES]:
        sys.exit(f"tests/floors.py lists no tests for: {', '.join(unknown)}")
    if failed := [extra for extra in chosen if not passes(extra, extras[extra])]:
        sys.exit(f"These extras fail at their floors: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
