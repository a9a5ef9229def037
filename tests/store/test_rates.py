import random

import pytest
from support.forks import together
from support.store import let_time_pass, rows_in

from bitjang._base.business import Rate


def take(store, count, window=3600, name="tool:send"):
    with store.transaction(None) as shared:
        return shared.take_rate(Rate(name, count, window, ""))


def test_a_rate_agrees_with_a_list_of_every_slot_taken(store, location):
    chance = random.Random(1)
    now, taken = 0, []
    for _ in range(25):
        # The window is no multiple of the steps, so the test's own time never decides.
        step = chance.choice([0, 1000, 2000])
        let_time_pass(location, step)
        now += step
        count = chance.choice([2, 3, 5])
        for _ in range(chance.randrange(4)):
            inside = [time for time in taken if time > now - 4500]
            wait = take(store, count, 4500)
            if len(inside) < count:
                assert wait == 0
                taken.append(now)
            else:
                assert wait == pytest.approx(inside[-count] + 4500 - now, abs=120)


def test_rates_are_apart_by_name(store):
    assert [take(store, 1, name=name) > 0 for name in "aba"] == [False, False, True]


def test_a_slot_is_given_back_when_its_transaction_fails(store):
    with pytest.raises(ValueError), store.transaction(None) as shared:
        assert shared.take_rate(Rate("tool:send", 1, 3600, "")) == 0
        raise ValueError
    assert take(store, 1) == 0


def test_processes_take_exactly_the_slots_that_there_are(store):
    granted = together(8, lambda _: sum(take(store, 100) == 0 for _ in range(30)))
    assert sum(granted) == 100


def test_a_sweep_deletes_only_slots_that_left_their_window(store, connect, location):
    take(store, 2)
    let_time_pass(location, 3000)
    take(store, 2)
    let_time_pass(location, 1000)
    assert take(connect(location), 2) == 0
    assert rows_in(location, "slots") == 2
    assert take(store, 2) > 0
