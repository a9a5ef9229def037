"""Release 0.1.0's package, taken from this checkout's history."""

import subprocess
from pathlib import Path

RELEASE = "98da534583c5f19ad01c371a3a23a1636662a70e"


def unpack_release(folder):
    """The path to import it from, or None if the history lacks it."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=root, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return Path(folder).resolve() / "src"
