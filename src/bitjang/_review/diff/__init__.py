"""Which rights an edit to a policy changes. What cannot be shown to be safe counts as widening."""

from ..._base.changes import Change, Direction
from .loading import load_both
from .parts import compare

__all__ = ["Change", "Direction", "compare", "load_both"]
