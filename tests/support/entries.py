"""Each method that makes a call, behind one signature."""

import asyncio

import pytest

ENTRIES = {
    "call": lambda run, tool, args, id=None: run.call(tool, args, call_id=id),
    "acall": lambda run, tool, args, id=None: asyncio.run(run.acall(tool, args, call_id=id)),
    "call_batch": lambda run, tool, args, id=None: run.call_batch([(tool, args, id)])[0],
}

every_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
