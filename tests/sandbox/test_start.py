"""What a sandbox needs in order to start, and how a command finds its tier."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

# The limit is that of a user namespace of the test's own.
WITHOUT_NAMESPACES = [
    *("unshare", "--map-root-user", "sh", "-c"),
    *('echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"),
]
COUNTING_SERVERS = """
import atexit, sys
servers = []
sys.addaudithook(
    lambda event, args: event == "subprocess.Popen" and "-S" in args[1] and servers.append(args)
)
atexit.register(lambda: print(len(servers), *sys.modules))
"""


def execute(*words, before="", under=(), cwd=None, **variables):
    code = f"{before}\nfrom bitjang._cli import main; main()"
    env = {name: text for name, text in os.environ.items() if name != "BITJANG_SANDBOX"}
    return subprocess.run(
        [*under, sys.executable, "-c", code, "exec", *words],
        env=env | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def test_a_plain_command_takes_one_fork_server_and_no_code_for_policies():
    done = execute("true", before=COUNTING_SERVERS)
    count, *modules = done.stdout.split()
    assert (done.returncode, count) == (0, "1")
    assert "bitjang._workers.command" in modules
    assert not {"pydantic", "yaml", "asyncio", "bitjang._base.policy"} & set(modules)


def test_a_commands_server_starts_before_the_planning_code_is_loaded():
    before = (
        "import sys; sys.addaudithook(lambda event, args: "
        "event == 'subprocess.Popen' and '-S' in args[1] and print(*sys.modules))"
    )
    modules = set(execute("true", before=before).stdout.split())
    assert "bitjang._workers.sandbox.launch" in modules
    assert not {"bitjang._workers.sandbox.plan", "bitjang._workers.protocol"} & modules


def test_a_fork_server_loads_only_the_standard_library():
    import bitjang

    root = os.path.dirname(os.path.dirname(bitjang.__file__))
    code = "import sys, bitjang._workers.sandbox.server_setup; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=root, text=True)
    packages = {name.partition(".")[0] for name in modules.split()}
    assert packages - sys.stdlib_module_names == {"__main__", "bitjang"}


def test_without_user_namespaces_a_command_runs_once_in_the_lower_tier(tmp_path):
    (tmp_path / "given").mkdir()
    words = ("--write", "given", "sh", "-c", "echo ran >> given/log; touch outside")
    done = execute(*words, under=WITHOUT_NAMESPACES, cwd=tmp_path)
    assert "outside" in done.stderr and "Permission denied" in done.stderr
    assert (tmp_path / "given/log").read_text() == "ran\n"
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ((), {"BITJANG_SANDBOX": "namespaces"}, "asks for user namespaces"),
        (("--hide", "secret"), {}, "cannot be enforced without user namespaces"),
    ],
)
def test_a_command_that_needs_user_namespaces_does_not_run_without(words, variables, message):
    done = execute(*words, "echo", "ran", under=WITHOUT_NAMESPACES, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_a_commands_own_fault_does_not_lower_the_tier(tmp_path):
    (program := tmp_path / "program").write_bytes(b"\0")
    program.chmod(0o755)
    done = execute(str(program), before=COUNTING_SERVERS)
    assert "could not start in the sandbox" in done.stderr
    # Its own server and the host's trial, which succeeds.
    assert (done.returncode, done.stdout.split()[0]) == (1, "2")


def test_a_missing_libseccomp_is_named():
    done = execute(
        "echo", "ran", before="import ctypes.util; ctypes.util.find_library = lambda name: None"
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "Install libseccomp" in done.stderr


def test_landlocks_rights_are_numbered_as_in_its_library():
    import landlockpy

    from bitjang._workers.sandbox.landlock import AccessFS

    theirs = {right.name: right.value for right in landlockpy.AccessFS}
    assert {right.name: right.value for right in AccessFS} == theirs
