"""A coding agent's tools. None of them checks anything: the policy and the kernel do."""

import subprocess
from pathlib import Path

WORKSPACE = Path(__file__).parent / "workspace"


def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


def write_file(path: str, text: str) -> str:
    """Create or replace a text file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return f"wrote {len(text)} characters"


def shell(line: str) -> dict[str, object]:
    """Run a bash line in the workspace. A sandbox blocks the network and all other folders."""
    done = subprocess.run(
        ["bash", "-c", line],
        cwd=WORKSPACE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    return {"exit_code": done.returncode, "output": done.stdout}
