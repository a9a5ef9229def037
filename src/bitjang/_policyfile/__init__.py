"""Reads a policy from a file or a mapping, and reports everything that is wrong with it."""

from .loader import load

__all__ = ["load"]
