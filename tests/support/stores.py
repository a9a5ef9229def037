"""Fixtures that run a test in both kinds of run, and on both kinds of store."""

import pytest
from support.postgres import postgres_server, postgres_url  # noqa: F401


@pytest.fixture(params=[None, "run-1"], ids=["unnamed", "named"])
def run_id(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The policy's top-level keys for each kind of store."""
    return {"store": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}
