"""A trivial function in a fresh sandbox, through the whole guarded call, beside its peers.

The peers start Python for the same function, under bubblewrap and under nono-py. The floor
for a fresh sandbox is the same guarded call in a warm `process` worker, which is neither new nor
confined. The floor for `bitjang exec` is a Python that imports the command's libraries and exits.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bitjang import Guard

TOOLS = """
import time

def add(a: int, b: int):
    return a + b

def peek(path: str):
    with open(path) as file:
        return file.read()

def hang(a: int):
    import subprocess
    subprocess.Popen(["sleep", "60"], start_new_session=True)
    time.sleep(60)
"""
DEADLINE = 0.2
GAP = 0.02
ROUNDS = 5
TENANTS = 200
STARTS = 30
LIBRARIES = "click, json, landlockpy, pickle, pyseccomp, socket, subprocess"


def entry(function, isolation, *names, timeout="10s"):
    return {
        "function": f"measured:{function}",
        "effect": "read",
        "timeout": timeout,
        "retries": 0,
        "isolation": isolation,
        "args": dict.fromkeys(names, "any"),
    }


def make_guard(folder):
    tools = {
        "sandbox": entry("add", "sandbox", "a", "b"),
        "process": entry("add", "process", "a", "b"),
        "peek": entry("peek", "sandbox", "path"),
        "hang": entry("hang", "sandbox", "a", timeout=f"{DEADLINE}s"),
        "tenant": entry("add", "sandbox", "a", "b") | {"sandbox": {"write": ["$folder"]}},
    }
    agents = {"bench": {"tools": list(tools), "limits": {"calls": "none"}}}
    (folder / "policy.json").write_text(
        json.dumps({"version": 1, "tools": tools, "agents": agents})
    )
    return Guard(folder / "policy.json")


def peers(code):
    """Each runs a line of Python, in a sandbox that can read `code`, and gives its output."""
    readable = [
        p for p in ("/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix) if os.path.exists(p)
    ]
    readable.append(str(code))
    found = {}
    if shutil.which("bwrap"):
        binds = [word for path in readable for word in ("--ro-bind", path, path)]
        bwrap = ["bwrap", "--unshare-all", "--die-with-parent", "--dev", "/dev", *binds]
        found["bubblewrap"] = lambda line: (
            subprocess.run(
                [*bwrap, "--chdir", code, sys.executable, "-c", line], env={}, capture_output=True
            ).stdout
        )
    else:
        print("bubblewrap is not installed, so it is left out")
    try:
        import nono_py
    except ImportError:
        print("nono-py is not installed, so it is left out")
        return found
    rights = nono_py.CapabilitySet()
    for path in readable:
        rights.allow_path(path, nono_py.AccessMode.READ)
    rights.block_network()
    found["nono-py"] = lambda line: (
        nono_py.sandboxed_exec(rights, [sys.executable, "-c", line], cwd=str(code)).stdout
    )
    return found


def compare(run, folder):
    numbers = itertools.count()

    def ours(tool):
        return lambda n: run.call(tool, {"a": n, "b": 1}).unwrap()

    def theirs(start):
        return lambda n: int(start(f"import measured; print(measured.add({n}, 1))"))

    def timed(call, count, gap):
        times = []
        for n in itertools.islice(numbers, count):
            began = time.perf_counter()
            assert call(n) == n + 1
            times.append(time.perf_counter() - began)
            if gap:
                time.sleep(gap)
        return times

    secret = folder / "secret.txt"
    secret.write_text("secret")
    assert "blocked by the sandbox" in run.call("peek", {"path": str(secret)}).text
    others = peers(folder / "code")
    for start in others.values():
        assert not start(f"print(open({str(secret)!r}).read())")
    if not others:
        return
    contenders = {name: (theirs(start), 10) for name, start in others.items()}
    contenders |= {"sandbox": (ours("sandbox"), 100), "process": (ours("process"), 1000)}
    spaced = {name: [] for name in contenders}
    packed = {name: [] for name in contenders}
    for _ in range(ROUNDS):  # In turns, so that a busy moment falls on all alike.
        for name, (call, count) in contenders.items():
            timed(call, 3, GAP)
            spaced[name] += timed(call, min(count, 20), GAP)
            packed[name] += timed(call, count, 0)

    median = {name: statistics.median(times) for name, times in spaced.items()}
    rate = {name: len(times) / sum(times) for name, times in packed.items()}
    print(f"{'':12}{'20 ms apart':>14}{'back to back':>16}")
    for name in contenders:
        print(f"{name:12}{median[name] * 1000:11.2f} ms{rate[name]:14.0f}/s")
    quickest, highest = min(map(median.get, others)), max(map(rate.get, others))
    print(f"sandbox, 20 ms apart:  {quickest / median['sandbox']:6.1f} times as fast (aim: 20)")
    print(f"  at the floor:        {quickest / median['process']:6.1f} times as fast")
    print(f"sandbox, back to back: {rate['sandbox'] / highest:6.1f} times the calls (aim: 5)")
    print(f"process, back to back: {rate['process'] / highest:6.1f} times the calls (aim: 100)")


def command_start():
    """Whole processes, from their start to their exit, with cached bytecode as once installed."""
    env = {name: text for name, text in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    lines = {
        "python": [sys.executable, "-c", "pass"],
        "floor": [sys.executable, "-c", f"import {LIBRARIES}"],
        "exec": [Path(sys.executable).with_name("bitjang"), "exec", "--", "true"],
    }
    times = {name: [] for name in lines}
    for _ in range(1 + STARTS):  # In turns. The first round writes the bytecode.
        for name, line in lines.items():
            began = time.perf_counter()
            subprocess.run(line, env=env, check=True)
            times[name].append(time.perf_counter() - began)
            time.sleep(GAP)
    python, floor, ours = (statistics.median(times[name][1:]) for name in lines)
    print(
        f"bitjang exec -- true: {ours * 1000:.0f} ms, {ours / python:.1f} times "
        f"python -c pass ({python * 1000:.1f} ms) (aim: 10)"
    )
    print(f"  at the floor: {floor * 1000:.0f} ms, {floor / python:.1f} times")


def descendants(pid="self"):
    found = []
    try:
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                found += [child, *descendants(child)]
    except OSError:
        pass
    return found


def read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def tenants(guard, folder):
    """Each tenant has a folder of its own, and so a sandbox that no earlier call has prepared."""
    if (bubblewrap := peers(folder / "code").get("bubblewrap")) is None:
        return
    runs = []
    for n in range(TENANTS):
        (own := folder / "tenants" / str(n)).mkdir(parents=True)
        runs.append(guard.start("bench", bind={"folder": str(own)}))
    theirs, processes = [], 0
    for name, gap in (("first call", GAP), ("second call", GAP), ("back to back", 0)):
        ours = []
        for n, run in enumerate(runs):
            began = time.perf_counter()
            assert run.call("tenant", {"a": n, "b": len(name)}).unwrap() == n + len(name)
            ours.append(time.perf_counter() - began)
            time.sleep(gap)
            if gap and n % 10 == 0:  # In turns, so that a busy moment falls on both alike.
                processes = max(processes, len(descendants()))
                began = time.perf_counter()
                assert int(bubblewrap(f"import measured; print(measured.add({n}, 1))")) == n + 1
                theirs.append(time.perf_counter() - began)
                time.sleep(gap)
        median, start = statistics.median(ours), statistics.median(theirs)
        print(
            f"{TENANTS} tenants, {name}: {median * 1000:.1f} ms, {median / start:.2f} of "
            f"bubblewrap's start ({start * 1000:.1f} ms)" + " (aim: 0.5)" * (name == "first call")
        )
    print(f"{TENANTS} tenants: at most {processes} processes")


def overrun(run):
    """How long after the deadline the call is back, which is after its whole tree is dead."""
    delays = []
    for n in range(15):
        assert run.call("sandbox", {"a": n, "b": 0}).status == "ok"
        time.sleep(GAP)
        began = time.perf_counter()
        assert run.call("hang", {"a": n}).status == "timeout"
        delays.append(time.perf_counter() - began - DEADLINE)
        assert not any(read(pid, "comm") == "sleep\n" for pid in descendants())
    print(
        f"the tree is dead {statistics.median(delays) * 1000:.1f} ms after the deadline (aim: 20)"
    )


def census():
    time.sleep(0.5)
    pids = ["self", *descendants()]
    descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    pages = sum(int(read(pid, "statm").split()[1]) for pid in pids)
    return descriptors, len(pids), pages * os.sysconf("SC_PAGESIZE") / 1e6


def leaks(run, calls):
    """A leak grows in each half. A server's stock of at most 8 spare networks fills only once."""
    counts = [census()]
    for half in (range(calls // 2), range(calls // 2, calls)):
        for n in half:
            assert run.call("sandbox", {"a": n, "b": 2}).unwrap() == n + 2
        counts.append(census())
    print(f"before, halfway and after {calls:,} calls, in the application and its descendants:")
    for what, *row in zip(("descriptors", "processes", "MB"), *counts, strict=True):
        print(f"  {what:12}" + "".join(f"{count:8.0f}" for count in row))


def main(calls=10_000):
    command_start()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "code").mkdir()
        (folder / "code" / "measured.py").write_text(TOOLS)
        with make_guard(folder / "code") as guard, guard.start("bench") as run:
            compare(run, folder)
            tenants(guard, folder)
            overrun(run)
            leaks(run, calls)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
