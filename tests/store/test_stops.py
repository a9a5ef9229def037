from support.store import put

from bitjang._base.store import Stop


def test_a_stop_that_was_resumed_still_shows_in_the_generation(store, connect, location):
    other = connect(location)
    store.resume("a")
    assert other.stops() == {}
    store.stop("a")
    assert other.stops() == {"a": Stop(1, True)}
    store.resume("a")
    assert other.stops() == {"a": Stop(1, False)}
    store.stop("a")
    store.stop("비서")
    assert other.stops() == {"a": Stop(2, True), "비서": Stop(1, True)}


def test_reading_the_stops_does_not_wait_for_a_writer(store, connect, location):
    store.stop("a")
    put(store, "run", "n", 1)
    with store.transaction("run"):
        assert store.stops() == connect(location).stops() == {"a": Stop(1, True)}


def test_reading_creates_no_file_and_sees_one_that_appears(connect, tmp_path):
    store = connect(tmp_path / "new" / "state.db")
    assert (store.stops(), store.approvals(), list(tmp_path.iterdir())) == ({}, [], [])
    connect(tmp_path / "new" / "state.db").stop("a")
    assert store.stops() == {"a": Stop(1, True)}
