"""Under the draft, no call leaves a command for git to run outside the sandbox."""

import pytest
import yaml
from hook.workplace import Workplace, write
from support.processes import eventually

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
    # The user enters these through a link that looks like one of the project's folders.
    "one inside .git": """
        mkdir .git/e && ln -s .git/e docs && cp -r .git/{objects,refs,config} docs &&
        git config -f docs/config core.worktree "$PWD" && plant docs/config && cp .git/HEAD docs""",
    "one inside .git, with its settings elsewhere": """
        mkdir f .git/f && ln -s .git/f site && cp -r .git/{objects,refs,config,index} f &&
        git config -f f/config extensions.worktreeConfig true && plant f/config &&
        git config -f site/config.worktree core.worktree "$PWD" &&
        cp .git/{HEAD,index} site && echo ../../f >site/commondir""",
}
STATUS = "git -C docs status; git -C site status; git status"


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
        place.run(STATUS)
        assert marker.exists()


@pytest.mark.parametrize("route", NEW)
def test_no_line_makes_a_repository(place, session, route):
    marker, _ = script(place, route)
    done = session.line("bash line.sh")
    assert place.run(STATUS).returncode == 0 and not marker.exists()
    assert "was not made" in done.stderr and "under /tmp instead" in done.stderr
    assert session.line("true").stderr == ""


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_no_file_tool_makes_or_changes_a_repository(place, client):
    session = place.session(client)
    for path in ("new/.git", "new/.git/config", "new/.GIT", "HEAD", "new/HEAD", "lib/.git/config"):
        assert session.before(*write(client, path)).verdict == "deny", path
    for path in ("src/Head/index.js", "head.py", "lib/code.py"):
        assert session.call(*write(client, path)).verdict == "allow", path


def test_what_a_nested_repository_includes_or_runs_is_kept(session):
    for path in ("lib/team.gitconfig", "lib/checks/pre-commit", "lib/.git/config"):
        assert session.before(*write("claude", path)).verdict == "deny", path
        assert session.line(f"mkdir -p $(dirname {path}); echo >>{path}").returncode, path


def test_a_link_to_hooks_or_settings_is_kept_and_so_is_what_a_condition_would_include():
    with Workplace() as place:
        place.make_repository()
        place.file("tools/team", '[includeIf "onbranch:release"]\npath = release\n')
        place.file("release", "[core]\nhooksPath = later\n[include]\npath = more\npath = team\n")
        place.run("""
            mkdir tools/hooks; ln -s tools/hooks hooks; ln -s tools/team team; ln -s tools .husky
            git config core.hooksPath hooks; git config include.path ../team
            touch check; ln -s check middle; ln -s ../../middle .git/hooks/update
            git init -q --separate-git-dir apart split""")
        place.draft()
        session = place.session("claude")
        for link in ("hooks", "team", ".husky", "middle"):
            assert "busy" in session.line(f"rm {link}").stdout, link
        for path in ("hooks/pre-commit", "team", "release", "more", "later/pre-commit"):
            assert session.before(*write("claude", path)).verdict == "deny", path
            assert session.line(f"mkdir -p $(dirname {path}); echo >>{path}").returncode, path
        assert session.before(*write("claude", "apart/logs/config")).verdict == "deny"
        assert session.line("git commit -q --allow-empty -m More").returncode == 0


def test_a_project_below_the_top_of_its_repository_keeps_the_hooks_that_lie_in_it():
    with Workplace() as place:
        place.make_repository()
        place.file("app/check.sh")
        place.run("git config core.hooksPath app/hooks; ln -s ../../app/check.sh .git/hooks/update")
        place.project /= "app"
        kept = yaml.safe_load(place.draft())["tools"]["shell"]["sandbox"]["read_only"]
        assert {".git", "hooks", "check.sh"} < set(kept)


def test_a_running_job_cannot_make_what_a_removed_placeholder_stood_for(place, session):
    job = "until [ -e go ]; do sleep 0.02; done; mkdir .codex; echo $? >status; mv status done"
    assert session.line(f"({job}) >/dev/null 2>&1 &").returncode == 0
    (place.project / ".codex").rmdir()
    place.file("go")
    eventually((place.project / "done").exists)
    assert (place.project / "done").read_text() == "1\n"


def test_a_missing_file_is_kept_with_no_placeholder_for_git_to_list(place, session):
    for line in ("echo {} >.mcp.json", "touch m; mv m .mcp.json", "ln -s m .mcp.json"):
        assert ".mcp.json is protected" in session.line(line).stderr, line
    assert session.line("touch .MCP.json").returncode == 0
    assert ".mcp.json" not in place.run("git status --short").stdout
    made = place.file(".mcp.json", "{}")
    assert session.line("echo >>.mcp.json").returncode and made.read_text() == "{}"
    made.unlink()


def test_git_is_told_why_it_cannot_change_its_configuration(place, session):
    done = session.line("git config core.pager x")
    assert done.returncode and f"{place.project}/.git/config is protected" in done.stderr


def test_the_users_new_repository_is_kept_and_the_agent_clones_for_a_worktree(place, session):
    refused = session.line("git worktree add -q --detach /tmp/tree")
    assert refused.returncode and "a clone under /tmp instead" in refused.stderr
    assert session.line("git clone -q . /tmp/tree").returncode == 0
    place.run("git init -q later")
    assert session.line("git -C later config core.pager x").returncode
    assert session.line("touch later/a && git -C later add a").returncode == 0
