"""Drafts a policy for a coding agent, fitted to one project and to this host."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from .._workers.sandbox import repositories
from .._workers.sandbox.host import this_host
from .._workers.sandbox.plan import Unenforceable

_SECRETS = (".env", ".env.*", ".envrc", ".netrc", ".npmrc", ".pypirc", "*.pem", "*.key")
_TEMPLATES = (".env.example", ".env.sample", ".env.template")
_CLIENT_SETTINGS = (".claude", ".codex", ".gemini", ".mcp.json")
# The hooks that these tools install do whatever these files say.
_HOOK_MANAGERS = (".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml")
# git takes a folder with a file named HEAD for a repository. The second entry spares src/head/.
_BARE_REPOSITORY = ("HEAD", "!*/")
_NOT_SEARCHED = {".git", ".cache", ".tox", "node_modules", "__pycache__", "target"}
_MOST_FOLDERS = 2_000
# For a file that marks a kind of project: the programs that work on it, and those that publish it.
_ECOSYSTEMS = {
    "pyproject.toml": (["python3", "uv"], ["twine upload", "uv publish", "poetry publish"]),
    "setup.py": (["python3"], ["twine upload"]),
    "package.json": (["node"], ["npm publish", "pnpm publish", "yarn publish"]),
    "Cargo.toml": (["cargo"], ["cargo publish"]),
    "go.mod": (["go"], []),
    "Gemfile": (["ruby"], ["gem push"]),
    "Dockerfile": ([], ["docker push"]),
}
_LOCK_FILES = ("uv.lock", "package-lock.json", "yarn.lock", "Gemfile.lock")
_DOWNLOAD = re.compile(r'\b(?:url|registry|resolved|remote)"?[ :=]+"?https://([a-z0-9.-]+)/')
_PATH_SETTINGS = r"^(include(if\..*)?\.path|core\.hookspath)$"

_FOR_ONE_PROJECT = """\
# What a coding agent may do in this project. Put it to work with:
#   bitjang hook install policy.yaml coder --client claude     (or codex, gemini)"""
_FOR_EVERY_PROJECT = """\
# What a coding agent may do in $workspace, the folder that its client starts in. Use it with:
#   bitjang hook install policy.yaml coder --client claude --user     (or codex, gemini)
# It knows no project. So a shell line can read any secret that is not under `hide`, and change
# files that git's configuration includes, or names as hooks. A project's own draft finds those."""
_POLICY = """\
{heading}
version: 1

tools:
  read:
    effect: read
    timeout: 10s
    args:
      path:
        path:
          under: [{top}]
          except: {unreadable}
  write:
    effect: write
    timeout: 10s
    args:
      path:
        path:
          under: [{top}]
          except: {unwritable}
{shell}
  # A page that you did not name is put to you first.
  fetch: {{effect: read, timeout: 1m, args: {{url: {{vouched: url}}}}}}
  search: {{effect: read, timeout: 1m, args: {{query: any}}}}

agents:
  coder:
    tools: [read, write, shell, fetch, search]
    unlisted: ask
    on_violation: continue
    on_limit: pause
    limits: {{calls: none}}
"""
_SHELL = """\
  shell:
    effect: write
    timeout: 10m
    identity: [command]
"""
_SANDBOXED = """\
    isolation: sandbox
    sandbox:
      lifetime: run
      write: {write}
      read: {read}
      # A shell line reaches no other host. Add those that packages come from.
      hosts: {hosts}
      # These are paths, not patterns: add each new secret here.
      hide: {hide}
      # **/.git keeps git's hooks and configuration in every repository, and refuses a new one.
      read_only: {read_only}
    args:
      command:
        command:
          ask: {ask}
          otherwise: allow
          syntax: [redirects, assignments, control]"""
_UNCONFINED = """\
{why}
    args:
      command: {{command: {{allow: [ls, pwd, git status], otherwise: ask}}}}"""
_GIVEN_UP = (
    "GIVEN UP: shell lines are not sandboxed, because {}. A line can read the secrets, change this "
    "policy, the clients' settings and git's hooks, and reach any host. So nearly every line is "
    "put to you. `bitjang doctor` says how to get the sandbox."
)
_NO_HOSTS = (
    "No lock file gave it a host, so the shell reaches none. To let the agent install packages, "
    "list the hosts that they come from under tools.shell.sandbox.hosts."
)


class _Findings(NamedTuple):
    """What a draft is fitted to. A relative path starts at the project's folder."""

    # For each kind of project, its programs and the commands that publish it.
    ecosystems: list[tuple[list[str], list[str]]]
    secret_files: list[str]
    # What git, or a hook of git's, obeys outside the sandbox.
    runs_outside: list[str]
    linked_secrets: Sequence[str] = ()
    git_folders_inside: Sequence[str] = ()
    git_folders_outside: Sequence[str] = ()
    hosts: Sequence[str] = ()


def draft(folder: str | None) -> str:
    """The text of a policy to be saved in a project's `folder`. With None, for every project."""
    project = None if folder is None else Path(folder).resolve()
    if project:
        heading, top, found = _FOR_ONE_PROJECT, ".", _look_at(project)
    else:
        heading, top = _FOR_EVERY_PROJECT, "$workspace"
        found = _Findings([*_ECOSYSTEMS.values()], [".env", ".env.local"], [*_HOOK_MANAGERS])
    secrets = [*_SECRETS, *(f"!{name}" for name in _TEMPLATES)]
    secrets += map(_pattern, found.linked_secrets)
    kept = (*found.runs_outside, *found.git_folders_inside)
    others = (_pattern(path) for path in kept if not _is_gits(path) and path[0] != "/")
    if obstacle := _obstacle():
        lines = textwrap.wrap(_GIVEN_UP.format(obstacle), 94)
        shell = _UNCONFINED.format(why="\n".join(f"    # {line}" for line in lines))
    else:
        start = "" if project else f"{top}/"
        read_only = "**/.git", *_CLIENT_SETTINGS, *found.runs_outside
        programs = (name for names, _ in found.ecosystems for name in names)
        publishing = (command for _, commands in found.ecosystems for command in commands)
        shell = _SANDBOXED.format(
            write=_listed([top, *found.git_folders_outside]),
            read=_listed(_toolchains(project, programs)),
            hosts=_listed(found.hosts),
            hide=_listed(start + path for path in (".bitjang", *found.secret_files)),
            read_only=_listed(start + path for path in read_only),
            ask=_listed(["git push", "gh", *publishing]),
        )
    unwritable = [*_BARE_REPOSITORY, *secrets, ".git", ".bitjang", *_CLIENT_SETTINGS, *others]
    return _POLICY.format(
        heading=heading,
        top=top,
        unreadable=_listed(secrets),
        unwritable=_listed(unwritable),
        shell=_SHELL + shell,
    )


def advice(policy: str) -> list[str]:
    """What the user is likely to have to change in the text of a draft."""
    return [_NO_HOSTS] * (" hosts: []\n" in policy)


def _look_at(project: Path) -> _Findings:
    git_folders, git_controls = _git_paths(project, project)
    nested = repositories.find([str(project)])
    runs_outside = [*git_controls, *_nested_controls(project, nested)]
    runs_outside += _hook_managers(project, project)
    runs_outside += _link_targets(project, [*_CLIENT_SETTINGS, *_HOOK_MANAGERS, *runs_outside])
    secret_files = [".env", *_secret_files(project)]
    return _Findings(
        [each for marker, each in _ECOSYSTEMS.items() if (project / marker).exists()],
        secret_files,
        runs_outside,
        _link_targets(project, secret_files),
        [*_inside(project, map(Path, nested.git_folders))],
        git_folders,
        _package_hosts(project),
    )


def _obstacle() -> str:
    """Why this host cannot keep parts of a writable folder from a shell line, if it cannot."""
    try:
        host = this_host()
    except Unenforceable as why:
        return why.message
    return "" if host.tier == "namespaces" else "this host has no user namespaces"


def _git(project: Path, *words: str) -> list[str]:
    """The lines that git prints, or with --null its items. Empty if it fails or is missing."""
    command = ["git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *words]
    with suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(command, cwd=project, capture_output=True, check=True)
        return os.fsdecode(done.stdout).split("\0" if "--null" in words else "\n")[:-1]
    return []


def _git_paths(project: Path, tree: Path) -> tuple[list[str], list[str]]:
    """The folders outside the project that a commit in `tree` writes, and what runs a command."""
    asked = "--show-toplevel", "--git-dir", "--git-common-dir"
    answer = _git(tree, "rev-parse", "--path-format=absolute", *asked)
    if len(answer) != 3:
        return [], [_from(project, tree / ".git")]
    top, own, common = map(Path, answer)
    configured = [*_inside(project, _configured(top))]
    if top != tree:
        hooks = _link_targets(project, [str(common / "hooks")])
        return [], [_from(project, tree / ".git"), *hooks, *configured]
    controls = [common / "hooks", common / "config", common / "commondir", own / "commondir"]
    controls += filter(Path.exists, [common / "worktrees"] * (own == common))
    outside = [] if common.is_relative_to(project) else [str(common)]
    return outside, [*(_from(project, path) for path in controls), *configured]


def _configured(top: Path) -> Iterator[Path]:
    """The files of a repository's configuration, and the folders of hooks that they name.

    One that is missing, or included under a condition, counts too: a line could change that.
    """
    origins = _git(top, "config", "--null", "--show-origin", "--name-only", "--list")[::2]
    files = [top / each.removeprefix("file:") for each in dict.fromkeys(origins) if "file:" in each]
    seen = set()
    while files:
        yield (file := files.pop(0))
        if (place := (os.path.realpath(file.parent), file.name)) in seen:
            continue
        seen.add(place)
        query = "--null", "--file", str(file), "--type=path", "--get-regexp", _PATH_SETTINGS
        for key, _, value in (each.partition("\n") for each in _git(top, "config", *query)):
            if key != "core.hookspath":
                files.append(file.parent / value)
            elif value:
                yield top / value


def _hook_managers(project: Path, tree: Path) -> Iterator[str]:
    return _inside(project, filter(os.path.lexists, (tree / name for name in _HOOK_MANAGERS)))


def _nested_controls(project: Path, found: repositories.Repositories) -> Iterator[str]:
    """What makes git run a command in the project's other repositories, outside their `.git`."""
    paths = [*map(Path, found.controls)]
    for tree in map(Path, found.work_trees):
        if tree != project:
            paths += (project / each for each in _git_paths(project, tree)[1])
            paths += (project / each for each in _hook_managers(project, tree))
    nested = [_from(project, path) for path in paths if project in path.parents]
    return (path for path in (*nested, *_link_targets(project, nested)) if not _is_gits(path))


def _is_gits(path: str) -> bool:
    return ".git" in path.split("/")


def _from(project: Path, path: Path) -> str:
    return str(path.relative_to(project) if path.is_relative_to(project) else path)


def _inside(project: Path, paths: Iterable[Path]) -> Iterator[str]:
    """Each of `paths` and where it leads, if in the project. The first keeps links on the way."""
    for path in paths:
        before, up, rest = f"{path}/".rpartition("/../")
        named = Path(os.path.realpath(before + up), rest) if up else path
        for each in (named, Path(os.path.realpath(path))):
            if each.is_relative_to(project):
                yield _from(project, each)


def _link_targets(project: Path, paths: Iterable[str]) -> list[str]:
    """Where in the project these paths, or the files in them, lead if they are links."""
    tops = [project / each for each in paths]
    entries = (each for top in tops for each in (top, *sorted(top.glob("*"))))
    targets = (each.parent / os.readlink(each) for each in entries if each.is_symlink())
    return [each for each in _inside(project, targets) if each != "."]


def _pattern(path: str) -> str:
    """The entry of `except` for exactly this path."""
    return "./" + re.sub(r"[*?\[\]\\]", r"\\\g<0>", path)


def _secret_files(project: Path) -> Iterator[str]:
    """A tracked file is left out: git would show it anyway, and take a hidden one for a change."""
    tracked = set(_git(project, "ls-files"))
    for _, (folder, folders, files) in zip(range(_MOST_FOLDERS), os.walk(project), strict=False):
        # A Python environment's .pem files are public, and pip needs them.
        if folder != str(project) and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
        # Hidden folders come last, so that a tool's large cache cannot use up the search.
        folders[:] = sorted({*folders} - _NOT_SEARCHED, key=lambda name: (name[0] == ".", name))
        for name in sorted(files):
            if name not in _TEMPLATES and any(fnmatch(name, each) for each in _SECRETS):
                path = _from(project, Path(folder, name))
                if path not in tracked:
                    yield path


def _toolchains(project: Path | None, programs: Iterable[str]) -> Iterator[str]:
    """Where the project's programs are installed, if the sandbox would not show them anyway."""
    found = [*map(shutil.which, programs), *(project.glob("*venv/bin/python") if project else ())]
    for program in (Path(each).resolve() for each in found if each):
        if project not in program.parents and not program.is_relative_to("/usr"):
            prefix = program.parent.parent
            # A folder such as ~/.local or ~/.cargo holds more than one program's files.
            is_own = (prefix / "lib").is_dir() and Path.home() not in (prefix, prefix.parent)
            yield str(prefix if is_own and prefix != prefix.parent else program)


def _package_hosts(project: Path) -> list[str]:
    locks = [project / name for name in _LOCK_FILES if (project / name).is_file()]
    texts = (lock.read_text("utf-8", "replace") for lock in locks)
    return sorted({host for text in texts for host in _DOWNLOAD.findall(text)})


def _listed(entries: Iterable[str]) -> str:
    """A YAML list, wrapped to fit the screen."""
    lines = [""]
    for entry in dict.fromkeys(entries):
        is_plain = re.fullmatch(r"[./a-z][A-Za-z0-9_./ -]*(?<! )", entry) and entry != "null"
        text = entry if is_plain else json.dumps(entry)
        if lines[-1] and len(lines[-1]) + len(text) > 78:
            lines.append("")
        lines[-1] += f"{text}, "
    return "[" + f"\n{'':12}".join(line.rstrip() for line in lines).rstrip(",") + "]"
