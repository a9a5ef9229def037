"""`read_only: ["**/.git"]`: no repository can be made, and all else is made as the kernel would."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.users import home_of

from bitjang import Guard, PolicyError
from bitjang._policyfile import load
from bitjang._workers.sandbox import repositories

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

GUARD = ("--read-only", "**/.git")
GIT = 'git() { command git -c user.name=A -c user.email=a@corp.example "$@"; }'


class Project:
    def __init__(self, folder, as_user=()):
        self.folder, self.as_user = folder, as_user
        shutil.copy(Path(__file__).with_name("new_entries.py"), folder)
        self.outside("git init -q; git commit -q --allow-empty -m Start")

    def outside(self, line):
        done = self._run("bash", "-ec", f"{GIT}; {line}")
        assert done.returncode == 0, done.stderr

    def inside(self, line, options=GUARD):
        words = sys.executable, "-m", "bitjang", "exec", "--write", ".", *options
        return self._run(*words, "bash", "-c", f"{GIT}; {line}")

    def _run(self, *words):
        options = {"cwd": self.folder, "env": {"PATH": os.environ["PATH"]}, "errors": "replace"}
        return subprocess.run([*self.as_user, *words], capture_output=True, **options)

    def passing(self, lines, options=GUARD):
        """Those of `lines` that succeed in one sandbox."""
        script = "\n".join(f"({line}) >&2 && echo {index}" for index, line in enumerate(lines))
        done = self.inside(f"{script}\necho end", options)
        *indexes, end = done.stdout.split() or [done.stderr]
        assert end == "end"
        return [lines[int(index)] for index in indexes]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=["root, outside /tmp", "a user, in /tmp"])
def any_project(request):
    """Below /tmp, a project also has the rights of the sandbox's own /tmp."""
    if request.param.startswith("root"):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            yield Project(Path(folder))
    else:
        with home_of("user") as (home, as_user):
            yield Project(home, as_user)


def entries(name, folder):
    return f"(mkdir {folder} && cd {folder} && python3 $OLDPWD/new_entries.py {name})"


def test_a_repositorys_names_are_refused_and_others_are_made_as_the_kernel_would(any_project):
    kernel = json.loads(any_project.inside(entries("plain", "a"), options=()).stdout)
    lines = [("plain", "b"), ("plain", "/tmp/b"), (".git", "/tmp/c")]
    lines += [(".git", "c"), ("HEAD", "d"), (".git", ".git/e")]
    done = any_project.inside("; ".join(entries(*line) for line in lines))
    here, temporary, allowed, *refused = map(json.loads, done.stdout.splitlines())
    assert here == temporary == kernel and len(kernel["entries"]) > 40
    assert allowed == {route: kernel[route] for route in allowed}
    assert "EACCES" not in allowed.values()
    assert refused == [dict.fromkeys(allowed, "EACCES")] * 3
    assert f"{any_project.folder}/c/open/.git was not made" in done.stderr
    assert "under /tmp" in done.stderr


RENAME = "perl -e 'rename(shift, shift) or die'"


def test_the_server_moves_and_writes_nothing_that_mounts_protect(any_project):
    any_project.outside("mkdir -p a/kept secret; echo kept | tee a/kept/f .env; touch plain")
    exchange = 'python3 -c \'from new_entries import c; c("renameat2", -100, "plain", -100, {})\''
    lines = [
        *(f"{RENAME} {name} moved" for name in ("a", "a/kept", "a/kept/f", ".env", ".git")),
        *(f"{RENAME} .git/{name} .git/moved" for name in ("config", "hooks", "commondir")),
        *(f"{RENAME} plain .env", exchange.format('".env", 2'), exchange.format('"a", 2')),
        *(f"touch .git/new; {RENAME} .git/new .git/config", "ln .git/config .git/twin"),
        *("ln a/kept/f a/twin", "ln .env twin", "echo >a/kept/f", "echo >a/kept/new", "echo >.env"),
        *("cat <>.env", "mkdir secret/new", "mkdir /usr/new", "echo >/etc/passwd"),
        f"mkdir -p .git/x; touch .git/x/HEAD; {RENAME} .git/x x",
        f"git init /tmp/x; {RENAME} /tmp/x x",
        "perl -e 'use Fcntl; sysopen(F, \"root\", O_CREAT, 04755) or die'",
    ]
    options = *GUARD, "--read-only", "a/kept", "--hide", ".env", "--hide", "secret"
    assert any_project.passing([*lines, "touch a/new"], options) == ["touch a/new"]


def test_no_folder_in_a_git_folder_gets_both_a_head_and_settings(project):
    bind = "python3 -c 'import socket; socket.socketpair()[0].bind(\"{}\")'"
    pairs = [("HEAD", other) for other in ("config", "commondir", "hooks")]
    ways = [
        "touch {0} && touch {1}",
        "touch {0} && mkdir {1}",
        "touch {0} && ln -s /x {1}",
        f"touch {{0}} new && {bind.format('{1}')} && {RENAME} new {{1}}",
    ]
    makes = [way.format(*each) for way in ways for pair in pairs for each in (pair, pair[::-1])]
    # Another server's lock stands for one that is making the other name just now.
    makes += ["flock . touch config", "touch config hooks Head", "touch HEAD CONFIG objects refs"]
    lines = [f"cd $(mktemp -dp .git) && {make}" for make in makes]
    assert project.passing(lines, ()) == lines
    assert project.passing(lines) == lines[-2:]


def test_a_work_tree_inside_its_git_folder_is_still_a_work_tree(project):
    project.outside("git clone -q --bare . all; git -C all worktree add -q main")
    lines = ["touch all/main/HEAD", "git -C all/main commit --allow-empty -m More"]
    assert project.passing(lines, ("--read-only", "all/main/**/.git")) == lines[1:]


def test_a_folder_above_the_guarded_one_cannot_bring_a_repository_in(project):
    project.outside("mkdir -p a/guarded")
    lines = ["git init free", "git init a/guarded/x", f"{RENAME} free a/guarded/x", f"{RENAME} a b"]
    assert project.passing(lines, ("--read-only", "a/guarded/**/.git")) == lines[:1]


SWAPPER = """
import ctypes, os, threading
libc, path = ctypes.CDLL(None), ctypes.create_string_buffer(b"sub/.gix")
def swap():
    while True:
        path.value = b"sub/.git"; os.getppid(); libc.sched_yield()
        path.value = b"/tmp/.gi"; libc.sched_yield()
        path.value = b"sub/.gix"; libc.sched_yield()
threading.Thread(target=swap, daemon=True).start()
print(sum(libc.mkdir(path, 0o777) == 0 and libc.rmdir(b"sub/.gix") == 0 for _ in range(2000)))
"""


def test_a_path_that_changes_during_the_call_makes_no_repository(project):
    (project.folder / "swapper").write_text(SWAPPER)
    assert int(project.inside("mkdir sub; python3 swapper").stdout) > 0
    assert not (project.folder / "sub/.git").exists()


def test_ordinary_use_of_git_passes(any_project):
    any_project.outside("git init -q lib; echo lib >.gitignore")
    lines = [
        "git add -A && git commit -m Add && git switch -c topic && echo 1 >a && git add a",
        "git stash && git stash pop && git commit -m Topic && git switch - && git tag v1",
        "git commit --allow-empty -m Main && git rebase @ topic && git gc && git fsck",
        "git clone . /tmp/clone && git -C /tmp/clone worktree add /tmp/tree",
        "git -C /tmp/tree commit --allow-empty -m Tree && git fetch /tmp/clone tree:config",
        "git fetch . @:refs/remotes/a/b && git symbolic-ref refs/remotes/a/HEAD refs/remotes/a/b",
        "git branch hooks && touch config hooks && mv .git/HEAD .git/h && mv .git/{h,HEAD}",
        "cd lib && touch a && git add a && git commit -m Nested",
    ]
    assert any_project.passing(lines) == lines


EXISTING = """
    git init -q vendor/lib; git init -q --bare fixture; git init -q --separate-git-dir apart split
    git init -q real; mkdir linked docs; ln -s ../real/.git linked/.git; echo text >docs/HEAD
    git -c protocol.file.allow=always submodule -q add "$PWD" module; git worktree add -q tree
    mkdir dangling; echo 'gitdir: ../later' >dangling/.git
"""


def test_what_makes_an_existing_repository_run_a_command_is_kept(any_project):
    any_project.outside(EXISTING)
    files = """
        vendor/lib/.git/config vendor/lib/.git/hooks/pre-commit vendor/lib/.git/commondir
        vendor/lib/.git/config.worktree vendor/lib/.git/modules/x fixture/config apart/config
        split/.git linked/.git/config docs/HEAD module/.git .git/modules/module/config tree/.git
        .git/modules/module/hooks/pre-commit .git/config.worktree .git/worktrees/tree/commondir
        .git/worktrees/tree/config.worktree .git/worktrees/tree/gitdir later/config
    """
    lines = [f"mkdir -p $(dirname {file}); echo >>{file}" for file in files.split()]
    lines += ["rm linked/.git", "rm split/.git", f"{RENAME} vendor other"]
    commits = [f"git -C {each} commit --allow-empty -m More" for each in ("split", "tree")]
    assert any_project.passing(lines + commits) == commits


@pytest.mark.parametrize(
    ("closing", "file"),
    [
        ("chmod 300 vendor", "vendor/lib/.git/config"),
        ("chmod 600 vendor", "vendor/lib/.git/config"),
        ("chmod 0 .git/worktrees/tree", ".git/worktrees/tree/commondir"),
    ],
)
def test_a_repository_cannot_be_hidden_from_the_search(closing, file):
    with home_of("user") as (home, as_user):
        project = Project(home, as_user)
        project.outside(f"git init -q vendor/lib; git worktree add -q {home}/tree; rm -r tree")
        project.outside(f"echo /elsewhere/.git >.git/worktrees/tree/gitdir; {closing}")
        assert project.passing([f"chmod 700 {closing.split()[-1]}; echo >>{file}"]) == []
        project.outside(f"chmod 700 {closing.split()[-1]}")


def test_the_search_lists_only_what_changed_and_misses_nothing(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "c").mkdir()
    monkeypatch.setattr(repositories, "_TICK_NS", 0)
    assert repositories.find([str(tmp_path)]).work_trees == ()
    before = (tmp_path / "a/b").stat().st_ctime_ns
    (tmp_path / "a/b/.git").mkdir()
    while (tmp_path / "a/b").stat().st_ctime_ns == before:
        (tmp_path / "a/b").touch()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert repositories.find([str(tmp_path)]).work_trees == (f"{tmp_path}/a/b",)
    assert listed == [f"{tmp_path}/a/b/."]


def test_a_folder_that_cannot_be_listed_for_any_reason_is_kept_whole(tmp_path, monkeypatch):
    (tmp_path / "a/b/.git").mkdir(parents=True)
    scandir = os.scandir

    def failing(path):
        if path == f"{tmp_path}/a/.":
            raise OSError(errno.EMFILE, "")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    assert repositories.find([str(tmp_path)]).controls == (f"{tmp_path}/a",)


POLICY = """
version: 1
tools:
  make:
    function: os:makedirs
    effect: write
    timeout: 20s
    isolation: sandbox
    sandbox: {write: [$workspace], read_only: ["%s"]}
    args: {name: any}
agents:
  main: {tools: [make]}
"""


def test_a_function_is_told_why(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(POLICY % "$workspace/**/.git")
    (work := tmp_path / "work").mkdir()
    with Guard(policy) as guard, guard.start("main", bind={"workspace": str(work)}) as run:
        assert run.call("make", {"name": f"{work}/a/b"}).status == "ok"
        assert "make it under /tmp" in run.call("make", {"name": f"{work}/a/.git"}).text
    assert [each.name for each in work.rglob("*")] == ["a", "b"]


@pytest.mark.parametrize("entry", ["**/.env", "*/.git", "a**/.git", "**/.git/config", "**/**/.git"])
def test_no_other_pattern_is_taken(tmp_path, entry):
    (policy := tmp_path / "policy.yaml").write_text(POLICY % entry)
    with pytest.raises(PolicyError, match=r"The only pattern is \*\*/\.git"):
        load(policy)
