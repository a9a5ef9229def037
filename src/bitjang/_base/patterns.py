"""Regular expressions that several modules share, and a way to compile one at its first use."""

from __future__ import annotations

import re
from functools import cache

# Half of a surrogate pair, which cannot be encoded as UTF-8.
SURROGATE = re.compile(r"[\ud800-\udfff]")


@cache
def compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """For a pattern that is slow to compile and that few texts need, so no start pays for it."""
    return re.compile(pattern, flags)
