import multiprocessing
import time

from support.fleet import App
from support.forks import together


def test_a_stop_halts_runs_in_every_process_within_a_second(tmp_path, location):
    app = App(tmp_path, location)
    barrier = multiprocessing.get_context("fork").Barrier(4, timeout=60)

    def operate():
        barrier.wait()
        assert app.cli("stop", "clerk").exit_code == 0
        time.sleep(1)
        barrier.wait()

    def work(index):
        with app.guard() as guard:
            run = guard.start("clerk", id=f"named-{index}" if index % 2 else None)
            runs = [run, run.delegate("helper"), guard.start("helper")]
            before = [each.call("look", {"text": "a"}).status for each in runs]
            barrier.wait()
            barrier.wait()
            runs.append(guard.start("clerk"))
            return before, [each.call("look", {"text": "b"}).status for each in runs]

    _, *seen = together(4, lambda index: work(index) if index else operate())
    assert seen == [(["ok"] * 3, ["halted", "halted", "ok", "halted"])] * 3


def test_resume_admits_new_runs_and_those_that_slept_through_the_stop_stay_halted(
    tmp_path, location
):
    app = App(tmp_path, location)
    with app.guard() as guard:
        idle = guard.start("clerk")
        with guard.start("clerk", id="detached") as run:
            assert run.call("note", {"text": "before"}).status == "ok"
        together(1, lambda _: [app.cli(word, "clerk").exit_code for word in ("stop", "resume")])
        runs = [guard.start("clerk"), guard.start("clerk", id="detached"), idle]
        outcomes = [run.call("note", {"text": "after"}) for run in runs]
    assert [outcome.status for outcome in outcomes] == ["ok", "halted", "halted"]
    assert app.notes() == ["before", "after"]
