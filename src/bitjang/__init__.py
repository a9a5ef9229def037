"""Run an LLM agent's tools under least privilege."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from ._base.errors import (
    ApprovalError,
    BitjangError,
    CallFailed,
    Denied,
    PolicyError,
    ToolError,
    Unavailable,
)

__version__ = "0.2.0"
__all__ = [
    "REMEMBER",
    "Approval",
    "ApprovalError",
    "Ask",
    "BitjangError",
    "CallFailed",
    "Decision",
    "Denied",
    "Guard",
    "Media",
    "Outcome",
    "PolicyError",
    "Refuse",
    "Run",
    "Status",
    "ToolError",
    "Unavailable",
    "Verdict",
    "safe_tool",
]

if TYPE_CHECKING:
    from ._base.approval import REMEMBER, Approval
    from ._base.media import Media
    from ._base.outcome import Decision, Outcome, Status, Verdict
    from ._base.validators import Ask, Refuse
    from ._runtime.guard import Guard
    from ._runtime.run import Run
    from ._runtime.safe_tool import safe_tool
else:
    # On first use, since each worker imports this package and needs none of them.
    _HOMES = {
        **dict.fromkeys(["Approval", "REMEMBER"], "._base.approval"),
        **dict.fromkeys(["Ask", "Refuse"], "._base.validators"),
        **dict.fromkeys(["Decision", "Outcome", "Status", "Verdict"], "._base.outcome"),
        "Guard": "._runtime.guard",
        "Media": "._base.media",
        "Run": "._runtime.run",
        "safe_tool": "._runtime.safe_tool",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
