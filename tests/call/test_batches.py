import asyncio
import threading

from support.project import read, statuses, write


def test_a_violation_keeps_the_whole_batch_from_starting(project, driver, run_id):
    ran = []

    def act(n):
        ran.append(n)

    run = project.start({act: write("n")}, id=run_id)
    outcomes = driver.batch(run, [("act", {"n": 1}, "a"), ("rm", {}, "b"), ("act", {"n": 2}, "c")])
    assert statuses(outcomes) == ["halted", "denied", "halted"]
    assert ran == [] and run.halted and "'rm'" in run.halt_reason
    assert driver.call(run, "act", {"n": 3}).status == "halted"
    assert len(project.records()) == 4 and len(project.records("halt")) == 1


def test_each_call_gets_its_own_outcome_in_order(project, driver):
    def divide(n: int):
        return 6 // n

    run = project.start({divide: read("n")}, agent={"on_violation": "continue"})
    calls = [
        ("divide", {"n": 2}, "a"),
        ("rm", {}, "b"),
        ("divide", {"n": 0}, "c"),
        ("divide", "{", "d"),
    ]
    assert statuses(driver.batch(run, calls)) == ["ok", "denied", "error", "invalid"]
    assert sorted(record["call_id"] for record in project.records()) == list("abcd")
    assert driver.batch(run, []) == []


def test_only_consecutive_reads_overlap(project, driver, run_id):
    barrier, events = threading.Barrier(2), []

    def look(n):
        barrier.wait(10)
        events.append("look")

    def change():
        events.append("change")

    run = project.start({look: read("n"), change: write()}, id=run_id)
    looks = [("look", {"n": n}, None) for n in range(4)]
    outcomes = driver.batch(run, [*looks[:2], ("change", {}, None), *looks[2:]])
    assert statuses(outcomes) == ["ok"] * 5
    assert events == ["look", "look", "change", "look", "look"]


def test_each_call_is_checked_again_as_it_starts(project, driver):
    secret = project.file("secret.txt", "secret")
    note = project.file("docs/note.txt")

    def swap():
        note.unlink()
        note.symlink_to(secret)

    def load(path):
        return path

    run = project.start({swap: write(), load: read(args={"path": {"path": {"under": ["docs"]}}})})
    outcomes = driver.batch(run, [("swap", {}, "a"), ("load", {"path": "note.txt"}, "b")])
    assert statuses(outcomes) == ["ok", "denied"]


def test_provenance_is_as_it_was_before_the_batch(project, driver, run_id):
    def page():
        return "untrusted"

    def contact():
        return {"address": "lee@corp.example"}

    def send(to):
        pass

    vouching = read(result={"trusted": True, "vouches": {"address": "email"}})
    tools = {page: read(), contact: vouching, send: write(args={"to": {"vouched": "email"}})}
    run = project.start(tools, id=run_id)
    to_lee = ("send", {"to": "lee@corp.example"}, None)
    assert statuses(driver.batch(run, [("page", {}, None), to_lee])) == ["ok", "ok"]
    assert statuses(driver.batch(run, [("contact", {}, None), to_lee])) == ["ok", "pending"]
    assert statuses(driver.batch(run, [to_lee])) == ["ok"]


def test_a_cancelled_batch_records_every_call(project, run_id):
    barrier = asyncio.Barrier(3)

    async def hang(n):
        await barrier.wait()
        await asyncio.sleep(600)

    def change():
        pass

    run = project.start({hang: read("n"), change: write()}, id=run_id)

    async def main():
        calls = [("hang", {"n": 1}, "a"), ("hang", {"n": 2}, "b"), ("change", {}, "c")]
        batch = asyncio.create_task(run.acall_batch(calls))
        await barrier.wait()
        batch.cancel()
        await asyncio.wait([batch])
        assert batch.cancelled()

    asyncio.run(main())
    ran = sorted((record["call_id"], record["ran"]) for record in project.records())
    assert ran == [("a", "maybe"), ("b", "maybe"), ("c", "no")]
