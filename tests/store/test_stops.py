from support.store import put

from bitjang._base.store import KillSwitch


def test_a_stop_that_was_resumed_still_shows_in_the_generation(store, connect, location):
    other = connect(location)
    store.resume("a")
    assert other.kill_switches() == {}
    store.stop("a")
    assert other.kill_switches() == {"a": KillSwitch(1, True)}
    store.resume("a")
    assert other.kill_switches() == {"a": KillSwitch(1, False)}
    store.stop("a")
    store.stop("비서")
    assert other.kill_switches() == {"a": KillSwitch(2, True), "비서": KillSwitch(1, True)}


def test_reading_the_stops_does_not_wait_for_a_writer(store, connect, location):
    store.stop("a")
    put(store, "run", "n", 1)
    with store.transaction("run"):
        assert (
            store.kill_switches() == connect(location).kill_switches() == {"a": KillSwitch(1, True)}
        )


def test_reading_creates_no_file_and_sees_one_that_appears(connect, tmp_path):
    store = connect(tmp_path / "new" / "state.db")
    assert (store.kill_switches(), store.approvals(), list(tmp_path.iterdir())) == ({}, [], [])
    connect(tmp_path / "new" / "state.db").stop("a")
    assert store.kill_switches() == {"a": KillSwitch(1, True)}
