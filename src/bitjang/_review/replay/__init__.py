"""Decides recorded calls again, under an edited policy."""

from .judge import Judgement, replay

__all__ = ["Judgement", "replay"]
