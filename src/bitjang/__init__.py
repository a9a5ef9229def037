"""Run an LLM agent's tools under least privilege."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._core.errors import BitjangError, CallFailed, Denied, PolicyError, ToolError, Unavailable

__version__ = "0.1.0"
__all__ = ["BitjangError", "CallFailed", "Denied", "PolicyError", "ToolError", "Unavailable"]
