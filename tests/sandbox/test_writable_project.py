"""A tool may write the policy's own folder, and still cannot touch what controls it."""

import sys

import pytest
from support.project import Project, read, write

from bitjang import PolicyError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

TOOLS = """
    import subprocess
    from pathlib import Path
    import project_helper

    try:
        import project_optional
    except ImportError:
        pass

    def shell(line: str):
        top = Path(__file__).parents[1]
        return subprocess.run(["sh", "-ec", line], cwd=top, capture_output=True).returncode

    def plain():
        return "plain"
"""
SHELL = write(
    "line", function="project_tools:shell", isolation="sandbox", sandbox={"write": [".."]}
)


def lay_out(top):
    project = Project(top / "config")
    project.file("project_tools.py", TOOLS)
    project.file("project_helper.py")
    return project


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with lay_out(tmp_path_factory.mktemp("project")) as project:
        plain = read(function="project_tools:plain", isolation="process")
        yield project, project.guard({"shell": SHELL, "plain": plain})
    del sys.modules["project_helper"]


@pytest.fixture
def project(shared):
    return shared[0]


@pytest.fixture
def shell(shared):
    return lambda line: shared[1].start("main").call("shell", {"line": line})


def test_ordinary_files_can_be_made_changed_and_moved(project, shell):
    line = (
        "echo 1 > a.py; mkdir d; mv a.py d; echo 2 > config/test.py; mv config/test.py b; rm -r d"
    )
    assert shell(line).unwrap() == 0
    assert (project.folder.parent / "b").read_text() == "2\n"
    assert shell("cp b config/new_module.py; cat config/policy.yaml").unwrap() == 0


@pytest.mark.parametrize(
    "line",
    [
        "echo x >> config/policy.yaml",
        "rm config/policy.yaml",
        "touch new; mv new config/policy.yaml",
        "ln config/policy.yaml twin",
        "chmod 666 config/policy.yaml",
        "mv config elsewhere",
        "echo x >> config/project_tools.py",
        "echo x >> config/project_helper.py",
        "touch config/__pycache__/project_tools.cpython-311.pyc",
        "mv config/__pycache__ cache",
        "cat config/.bitjang/audit.jsonl",
        "touch config/.bitjang/state.db-wal",
        "mv config/.bitjang config/moved",
    ],
)
def test_what_controls_the_guard_is_out_of_reach(project, shell, line):
    files = [project.policy, *project.folder.glob("project_*.py")]
    before = [(file.read_bytes(), file.stat().st_mode) for file in files]
    assert shell(line).unwrap() != 0
    assert [(file.read_bytes(), file.stat().st_mode) for file in files] == before


def test_the_policy_stays_protected_after_an_editor_saves_it(project, shell):
    assert shell("true").unwrap() == 0
    project.file("saved", project.policy.read_text()).replace(project.policy)
    assert shell("echo x >> config/policy.yaml").unwrap() != 0


@pytest.mark.parametrize(
    ("line", "planted"),
    [
        ("touch config/json.py", "json.py"),
        ("touch config/pydantic.py", "pydantic.py"),
        ("mkdir config/project_tools; touch config/project_tools/__init__.py", "project_tools"),
        ("touch config/project_helper.so", "project_helper.so"),
    ],
)
def test_a_module_that_shadows_another_is_moved_aside(project, shell, line, planted):
    outcome = shell(line)
    assert outcome.status == "error" and "would be imported in place of" in outcome.text
    assert not (project.folder / planted).exists()
    assert len(list(project.folder.glob(f"{planted}.blocked-*"))) == 1


def test_no_worker_imports_a_module_that_a_tool_wrote(shared, project, shell, tmp_path):
    marker = tmp_path / "marker"
    assert shell(f"""echo 'open("{marker}", "w")' > config/project_optional.py""").unwrap() == 0
    assert shared[1].start("main").call("plain", {}).unwrap() == "plain"
    project.file("saved", project.policy.read_text()).replace(project.policy)  # A new server.
    assert shell("rm config/project_optional.py").unwrap() == 0
    assert not marker.exists()


@pytest.mark.parametrize(
    ("top", "writable", "words"),
    [
        ({"audit": "../audit.jsonl"}, "..", "folder of its own"),
        ({}, "policy.yaml", "cannot be writable"),
        ({}, f"{sys.prefix}/lib", "cannot be writable"),
        ({}, "/proc", "cannot be given"),
    ],
)
def test_what_no_mount_can_protect_does_not_load(tmp_path, top, writable, words):
    with lay_out(tmp_path) as project, pytest.raises(PolicyError, match=words):
        project.guard({"shell": SHELL | {"sandbox": {"write": [writable]}}}, top=top)


def test_a_grant_through_a_link_that_a_tool_could_redirect_does_not_load(tmp_path):
    with lay_out(tmp_path) as project, pytest.raises(PolicyError, match="could redirect"):
        (tmp_path / "link").symlink_to("/usr/share")
        project.guard({"shell": SHELL | {"sandbox": {"write": [".."], "read": ["../link"]}}})


@pytest.mark.parametrize("name", ["policy.yaml", "linked_tools.py"])
def test_nor_does_a_policy_or_a_module_that_is_such_a_link(tmp_path, name):
    with Project(tmp_path / "config") as project, pytest.raises(PolicyError, match="redirect"):
        project.file("linked_tools.py", "def tool(): pass")
        project.file("policy.yaml")
        (project.folder / name).symlink_to((project.folder / name).rename(tmp_path / name))
        entry = write(function="linked_tools:tool", isolation="sandbox", sandbox={"write": ["."]})
        project.guard({"tool": entry})
