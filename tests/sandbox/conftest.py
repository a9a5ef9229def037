import pytest
from support.processes import TIERS, isolate


@pytest.fixture(params=TIERS)
def tier(request, monkeypatch):
    isolate(request.param, monkeypatch)
    return request.param
