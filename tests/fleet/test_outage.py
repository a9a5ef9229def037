import pytest
from support.fleet import App

from bitjang import Unavailable
from bitjang._audit.verify import verify


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_calls_fail_closed_while_the_database_is_down_and_recover(
    tmp_path, postgres_server, postgres_url, mode
):
    app = App(tmp_path, postgres_url, note={"rate": "4/hour"})
    with app.guard() as guard:
        runs = [guard.start("clerk"), guard.start("clerk", id="named")]

        def note(text):
            return [run.call("note", {"text": text}) for run in runs]

        assert [outcome.status for outcome in note("before")] == ["ok", "ok"]
        postgres_server.stop(mode)
        for outcome in [*note("down"), guard.start("clerk").call("look", {"text": "down"})]:
            assert (outcome.status, outcome.ran) == ("error", "no")
            assert "Connection refused" in outcome.reason
            assert postgres_server.password not in outcome.reason + outcome.text
        with pytest.raises(Unavailable):
            guard.start("clerk", id="another")
        result = app.cli("stop", "clerk")
        assert (result.exit_code, "NOT stopped" in result.output) == (1, True)

        postgres_server.start()
        assert [outcome.status for outcome in note("after")] == ["ok", "ok"]
        assert [outcome.status for outcome in note("too many")] == ["limited", "limited"]
    assert app.notes() == ["before", "before", "after", "after"]
    assert len(app.records("result")) == 9
    assert verify([app.audit], None, None).records >= 13


def test_calls_fail_closed_on_a_corrupt_store_and_recover(tmp_path):
    store = tmp_path / "state.db"
    store.write_text("not a database" * 100)
    app = App(tmp_path, str(store))
    with app.guard() as guard, guard.start("clerk") as run:
        outcome = run.call("note", {"text": "corrupt"})
        assert (outcome.status, outcome.ran) == ("error", "no")
        assert "corrupt" in outcome.reason
        store.unlink()
        assert run.call("note", {"text": "mended"}).status == "ok"
    assert app.notes() == ["mended"]
