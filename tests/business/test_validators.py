"""A `validator` is the application's own rule, and `provided` hands it and the tool an object."""

import asyncio
import json
import threading

import pytest
from support.entries import every_entry
from support.project import read, statuses, write

from bitjang import Ask, PolicyError, Refuse


def get_order():
    return {"total": 40, "address": "12 Lane"}


def refund(amount):
    return amount


def start(project, validator, entry=None, **options):
    first = {"order": {"call": "get_order", "result": {"total": {"at_least": 0}}}}
    own = write("amount", requires=first, validator="ok") | (entry or {})
    guard = project.guard({get_order: read(), refund: own}, validators={"ok": validator}, **options)
    run = guard.start("main", bind={"customer": "c1"}, provide={"db": refund}, id="r")
    run.call("get_order", {})
    return guard, run


@every_entry
def test_it_sees_the_call_and_can_change_nothing(project, entry):
    async def validator(call):
        seen.append((call.tool, call.agent, call.run, call.tainted, call.provided["db"]))
        seen.append(json.dumps([call.args, call.bind, call.records]))
        call.args["amount"][0] = call.bind["customer"] = call.records["order"]["total"] = -1
        return True

    seen = []
    _, run = start(project, validator)
    assert [entry(run, "refund", {"amount": [5]}).value for _ in range(2)] == [[5], [5]]
    shown = json.dumps([{"amount": [5]}, {"customer": "c1"}, {"order": {"total": 40}}])
    assert seen == [("refund", "main", "r", True, refund), shown] * 2


@pytest.mark.parametrize(
    ("answer", "status", "verdict"),
    [
        (True, "ok", "allow"),
        (Refuse("it is too late"), "denied", "deny"),
        (Ask("it is too late"), "pending", "ask"),
        *((each, "error", "deny") for each in (None, False, 1, "yes", Refuse, Ask(5), KeyError())),
    ],
)
def test_only_true_lets_the_call_run(project, answer, status, verdict):
    def validator(call):
        if isinstance(answer, Exception):
            raise answer
        return answer

    _, run = start(project, validator)
    assert run.check("refund", {"amount": 1}).verdict == verdict
    outcome = run.call("refund", {"amount": 1})
    assert (outcome.status, outcome.ran, run.halted) == (
        status,
        "yes" if answer is True else "no",
        False,
    )
    assert ("it is too late" in outcome.text) == (status in ("denied", "pending"))


def test_one_that_passes_the_timeout_is_an_error_that_did_not_run(project):
    release = threading.Event()
    _, run = start(project, lambda call: release.wait(20), {"timeout": "50ms"})
    outcome = run.call("refund", {"amount": 1})
    release.set()
    assert (outcome.status, outcome.ran) == ("error", "no")


def test_it_comes_after_the_totals_and_before_a_person_and_again_after_the_wait(project):
    answers = [Refuse("no"), True, True, Refuse("not now"), True, True]
    entry = {"totals": [{"sum": "amount", "max": 5}], "approval": "always"}
    guard, run = start(project, lambda call: answers.pop(0), entry)
    assert statuses(run.call("refund", {"amount": n}) for n in (6, 5)) == ["limited", "denied"]
    assert guard.approvals.list() == []
    id = run.call("refund", {"amount": 5}).approval_id
    guard.approvals.approve(id, by="kim")
    assert (statuses([run.call_approved(id), run.call_approved(id)]), answers) == (
        ["denied", "ok"],
        [],
    )


def test_observe_mode_only_records(project):
    _, run = start(project, lambda call: Refuse("too late"), top={"mode": "observe"})
    assert run.call("refund", {"amount": 1}).status == "ok"
    assert "too late" in project.records()[-1]["observed"]


def test_its_module_is_imported_and_protected(project):
    def save(path): ...

    project.file("house_rules.py", "def ok(call): return True")
    entry = write(args={"path": {"path": {"under": ["."]}}}, validator="house_rules:ok")
    run = project.start({save: entry})
    assert statuses(run.call("save", {"path": p}) for p in ("a", "house_rules.py")) == [
        "ok",
        "denied",
    ]


@pytest.mark.parametrize("validators", [{}, {"ok": lambda: True}])
def test_one_that_is_missing_or_misshapen_does_not_load(project, validators):
    with pytest.raises(PolicyError, match=r"refund\.validator"):
        project.guard({refund: write("amount", validator="ok")}, validators=validators)


class Connection:
    """JSON cannot hold it, and pydantic cannot convert it."""


def query(sql: str, db: Connection, key: str):
    if sql == "fail":
        raise ValueError(f"cannot reach https://db.example/{key}")
    return id(db)


PROVIDED = write("sql", args={"db": {"provided": "db"}, "key": {"provided": "dsn"}})
DSN = "plum-tiger-lantern"


@every_entry
def test_a_provided_object_reaches_only_the_tool(project, entry, store):
    guard = project.guard({query: PROVIDED | {"approval": "always"}}, top=store)
    first, second = Connection(), Connection()
    run = guard.start("main", id="r", provide={"db": first, "dsn": DSN})
    assert list(run.schemas[0]["input_schema"]["properties"]) == ["sql"]
    assert entry(run, "query", {"sql": "x", "db": 1}).status == "invalid"
    request = guard.approvals.get(entry(run, "query", {"sql": "x"}).approval_id)
    assert request.args == {"sql": "x"}
    guard.approvals.approve(request.id, by="kim")
    missing = entry(guard.start("main", id="r"), "query", {"sql": "x"})
    assert (missing.status, missing.ran) == ("error", "no") and "provide={'db'" in missing.reason
    resumed = asyncio.run(
        guard.astart("main", id="r", provide={"db": second, "dsn": "another-one"})
    )
    assert entry(resumed, "query", {"sql": "x"}).value == id(second)


def test_a_provided_string_is_a_secret(project):
    guard = project.guard({query: PROVIDED})
    run = guard.start("main", id="r", provide={"db": None, "dsn": DSN})
    outcome = run.call("query", {"sql": "fail"}, call_id="a")
    guard.close()
    kept = project.audit.read_bytes() + project.store.read_bytes()
    assert "db.example" in outcome.text
    assert DSN not in outcome.text + outcome.reason + kept.decode("latin-1")


def test_a_worker_is_provided_only_json(project):
    project.file("reports.py", "def count(rows): return len(rows)")
    entry = read(args={"rows": {"provided": "rows"}}, function="reports:count", isolation="process")
    guard = project.guard({"count": entry})
    assert guard.start("main", provide={"rows": [1, 2]}).call("count", {}).value == 2
    assert "JSON" in guard.start("main", provide={"rows": Connection()}).call("count", {}).reason
