"""What the rules give a sandbox, its limits, and the hosts that must refuse."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support import worker_tools as tools
from support.processes import descendants, eventually, servers, sleepers, unique_seconds
from support.project import read, write

from bitjang import PolicyError
from bitjang._base.policy import Sandbox
from bitjang._base.rule import Protected
from bitjang._workers import launch
from bitjang._workers.sandbox import host

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def boxed(entry, **sandbox):
    return entry | {"isolation": "sandbox"} | ({"sandbox": sandbox} if sandbox else {})


def under(*roots):
    """A `path` rule for the grant, beside an unchecked argument that the tool really uses."""
    return {"folder": {"path": {"under": list(roots)}}, "path": "any"}


CARELESS = """
    def load(path: str, folder: str = "."):
        return open(path).read()

    def save(path: str, folder: str = "."):
        with open(path, "w") as file:
            file.write("saved")
"""


def careless(project, roots, **options):
    project.file("careless.py", CARELESS)
    entries = {
        "load": boxed(read(function="careless:load", args=under(*roots))),
        "save": boxed(write(function="careless:save", args=under(*roots))),
    }
    return project.guard(entries, **options)


def is_blocked(outcome):
    return outcome.status == "error" and "blocked by the sandbox" in outcome.text


def test_a_path_rule_is_the_grant_and_a_block_says_so(project, tier):
    inside, outside = project.file("docs/a.txt", "text"), project.file(".env", "KEY=1")
    run = careless(project, ["docs"]).start("main")
    assert run.call("load", {"path": str(inside)}).unwrap() == "text"
    assert run.call("save", {"path": str(inside)}).status == "ok"
    for tool in ("load", "save"):
        outcome = run.call(tool, {"path": str(outside)})
        assert is_blocked(outcome) and outcome.ran == "yes"
    assert (inside.read_text(), outside.read_text()) == ("saved", "KEY=1")
    missing = run.call("load", {"path": f"{inside}.missing"})
    assert missing.status == "error" and not is_blocked(missing)


def test_each_run_gets_its_own_bound_folder_and_servers_are_bounded(project, tier, monkeypatch):
    monkeypatch.setattr("bitjang._workers.pool.MAX_SERVERS", 1)
    files = {name: project.file(f"tenants/{name}/a", name) for name in ("t1", "t2")}
    before = servers()
    guard = careless(project, ["tenants/$tenant"])
    for own, other in (("t1", "t2"), ("t2", "t1")):
        run = guard.start("main", bind={"tenant": own})
        assert run.call("load", {"path": str(files[own])}).unwrap() == own
        assert is_blocked(run.call("load", {"path": str(files[other])}))
    eventually(lambda: len(servers() - before) == 1)


def test_calls_leave_no_descriptors_but_a_stock_of_unused_networks(project, tier):
    def most_held():
        counts = []
        for pid in (server, *descendants(server)):
            with suppress(OSError):
                counts.append(len(os.listdir(f"/proc/{pid}/fd")))
        return max(counts)

    file = project.file("docs/a", "text")
    others, run = servers(), careless(project, ["docs"]).start("main")
    assert run.call("load", {"path": str(file)}).unwrap() == "text"
    (server,) = servers() - others
    before, own = most_held(), len(os.listdir("/proc/self/fd"))
    for n in range(80):
        assert run.call("load", {"path": str(project.file(f"docs/{n}", "text"))}).status == "ok"
    # Eight networks of three descriptors, and two spares that may not have been forked at first.
    eventually(lambda: most_held() <= before + 8 * 3 + 2 * 6)
    assert len(os.listdir("/proc/self/fd")) <= own + 10


def test_tenants_in_rotation_share_one_server_and_few_processes(project, tier):
    files = {f"t{n}": project.file(f"tenants/t{n}/a", f"t{n}") for n in range(20)}
    before, guard, seen = servers(), careless(project, ["tenants/$tenant"]), set()
    for turn in range(2):
        for own, other in zip(files, [*list(files)[1:], "t0"], strict=True):
            run = guard.start("main", bind={"tenant": own})
            outcome = run.call("load", {"path": str(files[other if turn else own])})
            assert is_blocked(outcome) if turn else outcome.unwrap() == own
        seen |= servers() - before
    (server,) = seen
    eventually(lambda: len(descendants(server)) <= 1)


def test_a_tool_is_told_of_a_hidden_file_wherever_it_is_visible(project):
    secret, plain = project.file("docs/.env", "KEY=1"), project.file("docs/a", "text")
    entry = boxed(read("path"), read=["docs"], hide=["docs/.env", "docs/later"])
    run = project.start({tools.read_text: entry})
    assert run.call("read_text", {"path": str(plain)}).unwrap() == "text"
    for path in (secret, project.file("docs/later", "KEY=2")):
        assert f"{path} is hidden" in run.call("read_text", {"path": str(path)}).text


@pytest.mark.parametrize("flaw", ["refuses", "ignores"])
def test_a_kernel_that_overstates_its_landlock_is_taken_for_version_5(monkeypatch, flaw):
    """The kernel is asked for a scope that it does not know, or for none."""
    scope = 1 << 40 if flaw == "refuses" else 0
    monkeypatch.setattr("landlockpy.scope_for_abi", lambda abi: scope * (abi >= 6))
    monkeypatch.setattr("landlockpy.abi_version", lambda: 6)
    assert host._probe.__wrapped__("landlock").abi == 5
    if flaw == "refuses":
        assert host._probe.__wrapped__("namespaces").abi == 5


def test_a_servers_renamed_module_is_logged(project, caplog):
    protected = Protected(str(project.file("policy.yaml")))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    sandbox, folder = Sandbox(write=(str(project.folder),)), str(project.folder)
    assert (
        launch(["touch", "json.py"], sandbox, protected, env={}, cwd=folder, **streams).wait() == 0
    )
    assert "json.py would be imported in place of json" in caplog.text


def test_a_root_that_is_replaced_is_followed_but_not_through_a_link(project, tier):
    file, secret = project.file("docs/a", "old"), project.file("private/a", "secret")
    project.file("careless.py", CARELESS)
    entry = boxed(read("path", function="careless:load"), read=["docs"])
    run = project.start({"load": entry})
    assert run.call("load", {"path": str(file)}).unwrap() == "old"
    file.parent.rename(project.folder / "old")
    project.file("docs/a", "new")
    assert run.call("load", {"path": str(file)}).unwrap() == "new"
    file.parent.rename(project.folder / "newer")
    file.parent.symlink_to(secret.parent)
    assert run.call("load", {"path": str(file)}).status == "error"


def test_the_audit_and_the_store_are_hidden_in_a_readable_root(project, tier):
    neighbour = project.file("logs/app.log", "line")
    entry = boxed(read("path"), read=["."])
    run = project.start({tools.read_text: entry}, top={"audit": "logs/audit.jsonl"})
    assert run.call("read_text", {"path": str(neighbour)}).unwrap() == "line"
    rotated, later = project.file("logs/audit.jsonl.1", "old"), project.file("later", "new")
    side = project.file(".bitjang/state.db-side")
    for path in (neighbour.with_name("audit.jsonl"), rotated, side):
        assert os.path.exists(path) and is_blocked(run.call("read_text", {"path": str(path)}))
    assert run.call("read_text", {"path": str(later)}).unwrap() == "new"


def test_only_listed_variables_are_passed_on(project, tier, monkeypatch):
    monkeypatch.setenv("LISTED", "one")
    monkeypatch.setenv("UNLISTED", "two")
    source = """
        import os
        os.environ["LOADED"] = "three"
        def variables():
            return [os.environ.get(name) for name in ("LISTED", "UNLISTED", "LOADED")]
    """
    monkeypatch.setenv("LOADED", "")
    project.file("loads_secrets.py", source)
    run = project.start({"tool": boxed(read(function="loads_secrets:variables"), env=["LISTED"])})
    assert run.call("tool", {}).unwrap() == ["one", None, None]


def test_nothing_of_one_call_is_left_for_the_next(project, tier):
    seconds = unique_seconds()
    entries = {tools.shell: write("line"), tools.orphan: write("seconds", "detach", "linger")}
    run = project.start({tool: boxed(entry) for tool, entry in entries.items()})
    line = 'cd "$TMPDIR" && ls && mkdir d && touch d/a && chmod 0 d && pwd'
    folders = [run.call("shell", {"line": line}).unwrap()["output"].split() for _ in range(2)]
    assert [len(listing) for listing in folders] == [1, 1]
    eventually(lambda: not os.path.exists(folders[0][0]))
    assert run.call("orphan", {"seconds": seconds, "detach": True, "linger": False}).status == "ok"
    eventually(lambda: not sleepers(seconds))


def test_one_run_cannot_reach_into_anothers_sandbox(project, tier):
    door, seconds = project.file("shared/door"), unique_seconds()
    entry = boxed(write("line"), write=["shared"])
    guard = project.guard({tools.shell: entry})

    def shell(line):
        return guard.start("main").call("shell", {"line": line}).unwrap()

    holder = f"""
        echo secret > $TMPDIR/a; sleep {seconds} & echo $TMPDIR $! > {door}
        while test -e {door}; do sleep 0.02; done; kill $! && cat $TMPDIR/a
    """
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(shell, holder)
        folder, pid = eventually(lambda: door.read_text().split())
        lines = (f"cat {folder}/a", f"kill -0 {pid}", f"read x < /proc/{pid}/environ")
        codes = [shell(line)["code"] for line in lines]
        door.unlink()
    assert all(codes) and first.result() == {"code": 0, "output": "secret\n"}


def test_memory_and_file_size_are_limited(project, tier):
    source = """
        import tempfile
        def use(memory: int = 0, file: int = 0):
            with tempfile.TemporaryFile() as sparse:
                sparse.truncate(file)
            return len(bytes(memory))
    """
    project.file("greedy.py", source)
    entry = boxed(read("memory", "file", function="greedy:use"), memory="200MB")
    run = project.start({"use": entry})
    assert run.call("use", {"memory": 10**7, "file": 10**7}).unwrap() == 10**7
    assert is_blocked(run.call("use", {"memory": 3 * 10**8}))
    assert is_blocked(run.call("use", {"file": 2 * 10**9}))


@pytest.mark.parametrize(
    ("sandbox", "words"),
    [
        ({"hosts": ["docs.example"]}, "network must be limited"),
        ({"processes": 5}, "must be counted"),
        ({"write": ["."]}, "kept read-only"),
    ],
)
def test_the_lower_tier_refuses_what_it_cannot_enforce(project, monkeypatch, sandbox, words):
    monkeypatch.setenv("BITJANG_SANDBOX", "landlock")
    with pytest.raises(PolicyError) as refusal:
        project.guard({tools.count: boxed(write(), **sandbox)})
    (problem,) = refusal.value.problems
    assert words in problem.message and "user namespaces" in problem.suggestion and problem.line


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda patch: patch.setattr(host.sys, "platform", "darwin"), "needs Linux"),
        (lambda patch: patch.setattr("landlockpy.abi_version", lambda: 2), "needs Landlock 3"),
        (lambda patch: patch.setenv("BITJANG_SANDBOX", "off"), "namespaces or landlock"),
    ],
)
def test_a_host_without_a_sandbox_refuses_to_start(project, monkeypatch, change, words):
    monkeypatch.setattr(host, "_probe", host._probe.__wrapped__)
    change(monkeypatch)
    with pytest.raises(PolicyError, match=words):
        project.guard({tools.count: boxed(read())})


def test_a_module_or_a_program_that_is_not_in_the_sandbox_is_explained(project, tier):
    source = """
        import subprocess
        def late():
            import imported_late
        def start():
            subprocess.run(["no-such-program"])
    """
    project.file("lacking.py", source)
    project.file("imported_late.py")
    run = project.start(
        {name: boxed(read(function=f"lacking:{name}")) for name in ("late", "start")}
    )
    assert is_blocked(run.call("late", {}))
    outcome = run.call("start", {})
    assert "sandbox's PATH" in outcome.text and not is_blocked(outcome)


def test_no_fork_server_reads_a_user_site_folder_that_a_tool_made(project):
    """Only an interpreter outside a virtual environment looks for one."""
    source = """
        import os, site
        def install(marker: str):
            os.makedirs(site.getusersitepackages(), exist_ok=True)
            with open(f"{site.getusersitepackages()}/added.pth", "w") as file:
                file.write(f"import os; os.mkdir({marker!r})")
    """
    project.file("installer.py", source)
    entry = write("marker", function="installer:install")
    project.guard(
        {
            "install": boxed(entry, write=["home"], env=["PYTHONUSERBASE"]),
            "other": boxed(write("marker", function="installer:install"), env=["PYTHONUSERBASE"]),
        }
    ).close()
    code = """if True:
        from bitjang import Guard
        run = Guard("policy.yaml").start("main")
        print([run.call(tool, {"marker": "marker"}).ran for tool in ("install", "other")])
    """
    env = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUSERBASE": f"{project.folder}/home"}
    done = subprocess.run(
        [sys._base_executable, "-c", code], cwd=project.folder, env=env, capture_output=True
    )
    assert done.stdout == b"['yes', 'yes']\n", done.stderr
    assert list(project.folder.rglob("added.pth")) and not (project.folder / "marker").exists()


def test_the_audit_and_the_store_are_hidden_in_the_tools_own_package(project, tier):
    name = f"{tier}_package"
    source = project.file(f"{name}/__init__.py", CARELESS)
    top = {"audit": f"{name}/logs/audit.jsonl", "store": f"{name}/state/state.db"}
    run = project.start({"load": boxed(read("path", function=f"{name}:load"))}, top=top)
    assert run.call("load", {"path": str(source)}).status == "ok"
    side = project.file(f"{top['store']}-side")
    for path in (project.folder / top["audit"], side):
        assert path.exists() and is_blocked(run.call("load", {"path": str(path)}))


def test_the_lower_tier_clears_a_temporary_folder_of_any_depth_and_follows_no_link(
    project, monkeypatch
):
    source = """
        import os
        def nest(target: str):
            os.chdir(os.environ["TMPDIR"])
            os.symlink(target, "link")
            for _ in range(1100):
                os.mkdir("d")
                os.chdir("d")
        def swap(target: str):
            os.rmdir(os.environ["TMPDIR"])
            os.symlink(target, os.environ["TMPDIR"])
    """
    project.file("untidy.py", source)
    kept, scratch = project.file("kept/a"), project.folder / "scratch"
    kept.parent.chmod(0o755)
    scratch.mkdir()
    monkeypatch.setenv("BITJANG_SANDBOX", "landlock")
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    entries = {name: write("target", function=f"untidy:{name}") for name in ("nest", "swap")}
    with project.guard({name: boxed(e, write=["scratch"]) for name, e in entries.items()}) as guard:
        for name in entries:
            assert guard.start("main").call(name, {"target": str(kept.parent)}).status == "ok"
    assert [path.is_symlink() for path in scratch.iterdir()] == [True]
    assert kept.exists() and kept.parent.stat().st_mode & 0o777 == 0o755
