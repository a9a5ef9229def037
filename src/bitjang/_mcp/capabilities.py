"""Neither side is told of a feature that the proxy would refuse to carry."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._upstream.messages import CAPABILITIES_KEY, Message, member

# These extensions deliver content by methods of their own, which would go around the guard.
_EXTENSIONS = ("io.modelcontextprotocol/tasks", "io.modelcontextprotocol/skills")
# With sampling, a server could have the client's model read and write whatever it likes.
_CLIENT_FEATURES = ("sampling", "tasks")


def narrow_request(request: Message) -> None:
    """Removes, in place, the client's features that a server must not use."""
    params = request.get("params")
    if request["method"] == "initialize":
        _remove(member(params, "capabilities"), _CLIENT_FEATURES)
    _remove(member(params, "_meta", CAPABILITIES_KEY), _CLIENT_FEATURES)
    if params:
        # The specification says that a server with no `tasks` capability ignores this.
        params.pop("task", None)


def narrow_server(capabilities: Any, granted: Collection[str]) -> None:
    """Removes, in place, tasks and whichever of resources and prompts is not `granted`."""
    withheld = {"resources", "prompts"}.difference(granted)
    _remove(capabilities, {"tasks", *withheld, *(() if granted else ("completions",))})


def shows_forms(capabilities: Any) -> bool:
    """Whether a client with these capabilities can put a form to its user."""
    elicitation = member(capabilities, "elicitation")
    # Before URL mode existed, an empty object meant forms.
    return isinstance(elicitation, dict) and ("form" in elicitation or "url" not in elicitation)


def _remove(holder: Any, names: Collection[str]) -> None:
    if not isinstance(holder, dict):
        return
    for name in names:
        holder.pop(name, None)
    if isinstance(extensions := holder.get("extensions"), dict):
        for name in _EXTENSIONS:
            extensions.pop(name, None)
