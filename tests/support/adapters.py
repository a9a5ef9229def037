import pytest
import yaml


@pytest.fixture
def adapter(project):
    """Makes an adapter for a policy whose agent `main` has all of `tools`."""

    def make(kind, tools, *, agent=None, **options):
        entries = {getattr(tool, "__name__", tool): entry for tool, entry in tools.items()}
        agents = {"main": {"tools": list(entries), **(agent or {})}}
        policy = {"version": 1, "tools": entries, "agents": agents}
        project.file("policy.yaml", yaml.safe_dump(policy, sort_keys=False))
        return project.enter_context(kind(project.policy, "main", **options))

    return make


@pytest.fixture
def patient(monkeypatch):
    """A call waits for ever for an earlier one, so a test hangs unless that one is withdrawn."""
    monkeypatch.setattr("bitjang._core.turn._ARRIVAL_WAIT", 3600)
