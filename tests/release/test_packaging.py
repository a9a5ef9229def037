"""What a stranger installs: built from the sdist, outside the checkout, with no extras."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_built_from_the_sdist_holds_the_whole_package(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT, cwd=tmp_path)
    [wheel] = tmp_path.glob("bitjang-*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("bitjang/")}
    source = (path for path in (ROOT / "src/bitjang").rglob("*") if path.is_file())
    expected = {str(path.relative_to(ROOT / "src")) for path in source if path.suffix != ".pyc"}
    assert packed == expected and "bitjang/py.typed" in packed


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_an_ordinary_call_imports_no_extra_and_nothing_linux_only(project, isolation):
    project.file("plain_tools.py", "def one(): return 1")
    code = """
        import sys
        from bitjang import Guard
        entry = {"function": "plain_tools:one", "effect": "read", "timeout": "20s"}
        entry["isolation"] = sys.argv[1]
        with Guard({"tools": {"one": entry}, "agents": {"a": {"tools": ["one"]}}}) as guard:
            assert guard.start("a").call("one", {}).value == 1
        print(*sys.modules)
    """
    imported = set(project.python(code, isolation).split())
    assert "bitjang._core.call" in imported
    assert not imported & {
        *(
            "landlockpy",
            "pyseccomp",
            "bitjang._workers.sandbox.server_setup",
            "anthropic",
            "openai",
            "mcp",
        ),
        *("psycopg", "sqlglot", "tree_sitter", "selectolax", "opentelemetry", "rich", "jinja2"),
    }
