"""The coding clients that Bitjang can guard, by the name that `--client` takes."""

from __future__ import annotations

from .claude import Claude
from .codex import Codex
from .dialect import Dialect
from .gemini import Gemini

CLIENTS: dict[str, Dialect] = {each.name: each for each in (Claude(), Codex(), Gemini())}
