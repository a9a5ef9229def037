"""What happens to a run besides its calls: it starts, is told things, takes turns and detaches."""

from __future__ import annotations

from .._base.values import digest
from . import budgets, provenance
from .state import Place, Tree


def attach(tree: Tree, place: Place) -> None:
    """Starts the run, or resumes it. Raises ValueError if its id belongs to another run."""
    node = tree.find(place.id)
    if place.parent is None:
        bind = digest(place.bind)
        if node is None:
            tree.common.bind = bind
        elif node.agent != place.agent.name:
            raise ValueError(f"run {place.id!r} belongs to the agent {node.agent!r}")
        elif tree.common.bind != bind:
            raise ValueError(f"run {place.id!r} was started with another `bind`")
    node = node or tree.create(place)
    node.active_since = tree.now
    _inherit(tree, place)
    if place.agent.untrusted_prompt:
        # Whether or not the application passes the prompt on to us, its model has read it.
        tree.taint(place, "its prompt")
    # Notes the kill switch as it stands, so that only a later stop halts this run.
    tree.halted(place)


def detach(tree: Tree, place: Place) -> None:
    budgets.count_time(tree, place)
    tree.node(place).active_since = None


def add_prompt(tree: Tree, place: Place, text: str) -> None:
    node = tree.node(place)
    node.prompts += 1
    node.iterations = 0
    node.recent = []
    # The time since the last event was the user's.
    node.active_since = tree.now
    tree.facts[f"prompt:{place.id}"] = text
    # A child's prompt is a task, which a model may have written: it never vouches.
    if place.parent is None and not place.agent.untrusted_prompt:
        provenance.remember_prompt(tree, text)
    _inherit(tree, place)


def latest_prompt(tree: Tree, place: Place) -> tuple[int, str]:
    """How many prompts the run has had, and the last."""
    return tree.node(place).prompts, tree.facts.get(f"prompt:{place.id}") or ""


def _inherit(tree: Tree, place: Place) -> None:
    """Whatever the parent has read may be in what it tells its child."""
    if place.parent is None:
        return
    node, parent = tree.node(place), tree.node(place.parent)
    node.tainted = node.tainted or parent.tainted
    node.secret = node.secret or parent.secret
    node.sources = node.sources or list(parent.sources)
