"""Drafts a commented policy from what tools say of themselves.

candidate.py reads a tool's name and schema. arguments.py, results.py and entries.py guess its
entry, by the words in vocabulary.py, and writing.py puts the entries into YAML.
"""

from .candidate import Candidate
from .writing import draft_policy, scalar

__all__ = ["Candidate", "draft_policy", "scalar"]
