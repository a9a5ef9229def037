import asyncio

import pytest


class _Sync:
    def call(self, run, *args, **kwargs):
        return run.call(*args, **kwargs)

    def batch(self, run, calls):
        return run.call_batch(calls)


class _Async:
    def __init__(self, runner):
        self.runner = runner

    def call(self, run, *args, **kwargs):
        return self.runner.run(run.acall(*args, **kwargs))

    def batch(self, run, calls):
        return self.runner.run(run.acall_batch(calls))


@pytest.fixture(params=["sync", "async"])
def driver(request):
    with asyncio.Runner() as runner:
        yield _Sync() if request.param == "sync" else _Async(runner)


@pytest.fixture(params=[None, "run-1"], ids=["unnamed", "named"])
def run_id(request):
    return request.param
