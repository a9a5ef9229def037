import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bitjang._db.gate import Gate


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("bitjang._db.gate.WAIT_LIMIT", 0.5)


def test_a_queue_that_moves_is_waited_out_in_order():
    gate, order = Gate(1), []

    def work(n):
        if gate.enter():
            order.append(n)
            time.sleep(0.05)
            gate.leave(served=True)

    threads = [threading.Thread(target=work, args=(n,)) for n in range(20)]
    for n, thread in enumerate(threads):
        thread.start()
        while thread.is_alive() and len(order) + len(gate._waiting) <= n:
            time.sleep(0.001)
    for thread in threads:
        thread.join()
    assert order == list(range(20))


def test_a_queue_that_stands_still_is_given_up_and_loses_no_place():
    gate = Gate(1)
    assert gate.enter()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: gate.enter(), range(3))) == [False] * 3
    gate.leave(served=True)
    assert [gate.enter(), gate.enter()] == [True, False]
