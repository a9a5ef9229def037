import os

import pytest


@pytest.fixture
def scale():
    """How many times longer than in CI a test goes on. `make soak` raises it."""
    return 10 if os.environ.get("BITJANG_SOAK") else 1
