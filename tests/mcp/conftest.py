from contextlib import ExitStack, closing

import pytest
from support.mcp_wire import STATELESS, Wire, stage


@pytest.fixture
def attach(tmp_path):
    """Starts one more proxy on the policy in `tmp_path`."""
    with ExitStack() as stack:
        yield lambda *args, **keys: stack.enter_context(closing(Wire(tmp_path, *args, **keys)))


@pytest.fixture
def wire(tmp_path, attach):
    """Writes a policy, and starts a proxy on it."""

    def start(tools=None, *, pages=None, results=None, agent=None, top=None, **options):
        if options.get("stateless"):
            results = STATELESS | (results or {})
        stage(tmp_path, tools, pages=pages, results=results, agent=agent, top=top)
        return attach(**options)

    return start
