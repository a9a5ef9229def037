"""For testing a policy against a model that does exactly what the test says."""

from ._scripted import ScriptedModel

__all__ = ["ScriptedModel"]
