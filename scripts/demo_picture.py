"""Draws docs/demo.svg, the README's picture, from a real run of `bitjang demo`."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parents[1] / "docs/demo.svg"
STEPS = ("3", "4")
WIDTH = 110


def main() -> None:
    terminal = {"COLUMNS": str(WIDTH), "TERM": "xterm", "FORCE_COLOR": "1", "TTY_INTERACTIVE": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "bitjang", "demo"], env=os.environ | terminal, text=True
    )
    steps = [Text.from_ansi(step) for step in printed.split("\n\n")]
    console = Console(file=io.StringIO(), record=True, width=WIDTH)
    console.print(Text("\n\n").join(s for s in steps if s.plain.partition(".")[0] in STEPS))
    picture = console.export_svg(title="bitjang demo", unique_id="demo")
    # Rich's template would fetch a font from the network.
    PICTURE.write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S))


if __name__ == "__main__":
    main()
