"""The table of canaries, and ordinary work, for each tier and each kind of user."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.users import home_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

# A host whose user namespaces are switched off, as far as this command can tell.
WITHOUT_NAMESPACES = [
    *("unshare", "--map-root-user", "sh", "-ec"),
    *('echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh"),
]
# The tier, the user, and the newest Landlock that the sandbox is allowed to use.
HOSTS = [
    ("namespaces", "root", 99),
    ("namespaces", "user", 99),
    ("landlock", "root", 99),
    ("landlock", "user", 99),
    ("namespaces", "user", 3),
    ("landlock", "root", 3),
]


@pytest.fixture(scope="module", params=HOSTS, ids=lambda host: "-".join(map(str, host)))
def results(request):
    tier, user, abi = request.param
    env = {"PATH": os.environ["PATH"], "CANARY": "secret", "BITJANG_SANDBOX": tier}
    with home_of(user) as (home, as_user):
        if (tier, abi) == ("landlock", 3):  # Found by trying, and not forced.
            as_user = [*as_user, *WITHOUT_NAMESPACES]
            del env["BITJANG_SANDBOX"]
        for name in ("application.py", "canaries.py"):
            shutil.copy(Path(__file__).with_name(name), home)
        command = [*as_user, sys.executable, "-B", "application.py", str(abi)]
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["tier"], found["is_root"]) == (tier, user == "root")
    return found


def test_every_canary_works_without_the_sandbox(results):
    assert len(results["free"]) > 25
    assert {name: said for name, said in results["free"].items() if said != "worked"} == {}


def test_every_canary_is_stopped_in_it(results):
    tables = ["confined", *["with_hosts", "lasting"] * (results["tier"] == "namespaces")]
    for table in map(results.get, tables):
        assert table.keys() == results["free"].keys()
        assert {name: said for name, said in table.items() if not said.startswith("stopped")} == {}


def test_ordinary_work_passes(results):
    assert len(results["work"]) > 5
    assert {name: said for name, said in results["work"].items() if said != "worked"} == {}
