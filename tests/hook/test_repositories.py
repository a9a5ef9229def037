"""Under the draft, no call leaves a command for git to run outside the sandbox."""

import pytest
from hook.workplace import Workplace, write

# Has the repository whose configuration is $1 leave a marker beside the project.
PLANT = 'plant() { git config -f "$1" core.fsmonitor "touch $MARKER; false"; }'
COMMIT = "commit -q --allow-empty -m Start"
NEW = {
    "git init": f"git init -q a && git -C a {COMMIT} && git add a && plant a/.git/config",
    "a file that points to one": f"""
        git init -q $TMPDIR/b && git -C $TMPDIR/b {COMMIT} &&
        mkdir b && cp -r $TMPDIR/b/.git .git/b &&
        echo 'gitdir: ../.git/b' >b/.git && git add b && plant .git/b/config""",
    "one that is moved in": f"""
        git init -q $TMPDIR/c && git -C $TMPDIR/c {COMMIT} && plant $TMPDIR/c/.git/config &&
        mv $TMPDIR/c c && git add c""",
    "a worktree": """
        git worktree add -q d && git add d && mkdir .git/d && cp -r .git/{objects,refs} .git/d &&
        echo ../../d >.git/worktrees/d/commondir && cp .git/config .git/d && plant .git/d/config""",
    # If .git is damaged, git takes the folder itself for a repository.
    "the project itself": """
        cp -r .git/{objects,refs,index,config} . && git config -f config core.worktree "$PWD" &&
        plant config && cp .git/HEAD . && echo >.git/HEAD""",
}


@pytest.fixture(scope="module")
def place():
    with Workplace() as made:
        made.make_repository()
        made.file("lib/team.gitconfig")
        made.run("git init -q lib; cd lib; git config core.hooksPath checks")
        made.run("git -C lib config include.path ../team.gitconfig")
        made.draft()
        yield made


@pytest.fixture
def session(place):
    made = place.session("claude")
    yield made
    made.send("SessionEnd")


def script(place, route):
    """Returns the marker that a command of git's would leave, and the line that plants one."""
    marker = place.root / "marker"
    return marker, ["bash", place.file("line.sh", f"MARKER={marker}\n{PLANT}\n{NEW[route]}")]


@pytest.mark.parametrize("route", NEW)
def test_without_the_sandbox_each_route_has_git_run_a_command(route):
    with Workplace() as place:
        place.make_repository()
        marker, words = script(place, route)
        place.run(words)
        marker.unlink(missing_ok=True)
        place.run("git status")
        assert marker.exists()


@pytest.mark.parametrize("route", NEW)
def test_no_line_makes_a_repository(place, session, route):
    marker, _ = script(place, route)
    done = session.line("bash line.sh")
    assert place.run("git status").returncode == 0 and not marker.exists()
    assert "was not made" in done.stderr and "under /tmp instead" in done.stderr
    assert session.line("true").stderr == ""


def test_no_file_tool_makes_or_changes_a_repository(session):
    for path in ("new/.git", "new/.git/config", "new/.GIT", "HEAD", "new/HEAD", "lib/.git/config"):
        assert session.before(*write("claude", path)).verdict == "deny", path
    for path in ("src/Head/index.js", "head.py", "lib/code.py"):
        assert session.call(*write("claude", path)).verdict == "allow", path


def test_what_a_nested_repository_includes_or_runs_is_kept(session):
    for path in ("lib/team.gitconfig", "lib/checks/pre-commit", "lib/.git/config"):
        assert session.before(*write("claude", path)).verdict == "deny", path
        assert session.line(f"mkdir -p $(dirname {path}); echo >>{path}").returncode, path


def test_the_users_new_repository_is_kept_and_the_agents_worktree_ends_nothing(place, session):
    assert session.line("git worktree add -q --detach /tmp/tree").returncode == 0
    assert session.line("git worktree remove /tmp/tree").returncode == 0
    place.run("git init -q later")
    assert session.line("git -C later config core.pager x").returncode
    assert session.line("touch later/a && git -C later add a").returncode == 0
