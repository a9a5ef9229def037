import os
import subprocess
import unicodedata

import pytest
from support.rules import check, passes, refusal

from bitjang._base.rule import Mistyped, Protected
from bitjang._rules.path import PathRule
from bitjang._runtime.resolve import resolve


@pytest.fixture
def top(tmp_path):
    top = tmp_path.resolve()
    for name in ("app/notes/a.txt", "app/a", "app-old/a", "outside/b", "app/t1/a", "app/t2/a"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    (top / "alias").symlink_to("app")
    (top / "app/out").symlink_to("../outside")
    (top / "app/link").symlink_to("a")
    return top


@pytest.fixture
def rule(top):
    def make(*under, **keys):
        return PathRule(
            under=under or None, folder=str(top), home=str(top), resolve=resolve, **keys
        )

    return make


def test_a_root_may_be_a_link_but_no_link_leads_out(top, rule):
    aliased = rule("alias")
    assert check(aliased, f"{top}/alias/a") == check(aliased, f"{top}/app/a") == f"{top}/app/a"
    violation = refusal(aliased, "out/b")
    assert violation.message == f"'out/b' is outside the allowed folders: {top}/app"
    assert f"{top}/outside/b" in violation.remedy and "`under`" in violation.remedy


def test_a_shared_prefix_is_not_a_parent(top, rule):
    names = ["app-old/a", "app", "app/v1..2.txt"]
    assert [passes(rule("app"), f"{top}/{name}") for name in names] == [False, True, True]


def test_a_relative_path_starts_at_the_base_and_not_the_working_directory(top, rule, monkeypatch):
    monkeypatch.chdir(top / "outside")
    assert check(rule("./app", "outside"), "notes/a.txt") == f"{top}/app/notes/a.txt"
    assert check(rule("app", base="."), "app/new/file") == f"{top}/app/new/file"
    assert check(rule("/"), "tmp-that-is-not-there") == "/tmp-that-is-not-there"


def test_an_empty_allowlist_admits_nothing(top, rule):
    assert not passes(rule(), f"{top}/app/a") and not passes(rule(), "a")


def test_only_the_own_home_is_expanded(top, rule):
    assert check(rule("~/app"), "~/app/a", home=top) == f"{top}/app/a"
    assert not passes(rule("app"), "~", home=top)
    assert "user's home" in refusal(rule("app"), "~root/.ssh").message
    assert check(rule("app"), "~$plan.docx") == f"{top}/app/~$plan.docx"


def test_a_dangling_link_is_judged_by_where_a_write_would_land(top, rule):
    (top / "app/trap").symlink_to("../outside/new")
    (top / "app/soon").symlink_to("notes/new")
    assert not passes(rule("app"), "trap", effect="write")
    assert not passes(rule("app"), "missing/../trap", effect="write")
    assert check(rule("app"), "soon", effect="write") == f"{top}/app/notes/new"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("a\0b", "NUL"),
        ("a\udcc3", "broken Unicode"),
        ("a" * 5000, "too long"),
        ("a" * 256, "over 255"),
        ("a/" * 200, "128 folders deep"),
        ("loop/a", "cannot be resolved"),
        ("", "empty"),
    ],
    ids=range(7),
)
def test_what_is_no_path_is_refused_with_its_cause(top, rule, value, cause):
    (top / "app/loop").symlink_to("loop")
    message = refusal(rule("app"), value, effect="write").message
    assert cause in message and len(message) < 300


def test_a_path_is_a_string(top, rule):
    assert check(rule("app"), "") == f"{top}/app"
    with pytest.raises(Mistyped):
        check(rule("app"), 5)


@pytest.mark.parametrize("value", ["link", "link/", "link/.", "./link//"])
def test_a_destroy_refuses_a_final_link(top, rule, value):
    assert passes(rule("app"), value, effect="write")
    assert "symbolic link" in refusal(rule("app"), value, effect="destroy").message
    assert passes(rule("app"), f"{top}/alias/notes/", effect="destroy")


def test_a_bound_segment_gives_each_run_its_own_root(top, rule):
    tenants = rule("alias/$tenant")
    assert tenants.names == {"tenant"}
    assert check(tenants, "a", bind={"tenant": "t1"}) == f"{top}/app/t1/a"
    assert not passes(tenants, "../t2/a", bind={"tenant": "t1"})
    assert passes(tenants, "../t2/a", bind={"tenant": ["t1", "t2"]})
    assert tenants.roots({"tenant": 7}) == [f"{top}/app/7"]
    assert f"{top}/app/t1" in tenants.describe({"tenant": "t1"})
    assert "bind $tenant" in refusal(tenants, f"{top}/app/t1/a").remedy


@pytest.mark.parametrize("tenant", ["..", ".", "", "t1/..", "/", "*", "t?", "t1\0", None, True, {}])
def test_a_bound_segment_is_literal(top, rule, tenant):
    assert not passes(rule("app/$tenant"), f"{top}/app/t1/a", bind={"tenant": tenant})


def test_a_link_in_place_of_a_bound_folder_does_not_move_the_root(top, rule):
    (top / "app/t3").symlink_to("t2")
    (top / "app/t1/files").symlink_to("../t2")
    assert not passes(rule("app/$tenant"), "a", bind={"tenant": "t3"})
    assert not passes(rule("app/$tenant/files"), "a", bind={"tenant": "t1"})


def test_a_whole_entry_may_be_bound_to_a_folder(top, rule):
    assert check(rule("$work"), "a", bind={"work": f"{top}/app/"}) == f"{top}/app/a"
    assert check(rule("$work"), "a", bind={"work": top / "app"}) == f"{top}/app/a"
    for value in ("", "/", ".", "app/..", f"{top}/app/.."):
        assert rule("$work").roots({"work": value}) == []


def test_an_unbound_first_root_does_not_send_files_to_the_next(top, rule):
    shared = rule("app/$tenant", "outside")
    assert passes(shared, f"{top}/outside/b") and not passes(shared, "b")


@pytest.mark.parametrize("keys", [{"base": "app/$who"}, {"excluded": ["$who"]}])
def test_an_unbound_name_outside_an_allowlist_denies(top, rule, keys):
    assert "$who" in refusal(rule("app", **keys), f"{top}/app/a").message
    assert not passes(rule("app", **keys), f"{top}/app/a", bind={"who": ".."})
    assert passes(rule("app", **keys), f"{top}/app/a", bind={"who": "t1"})


@pytest.mark.parametrize(
    ("under", "keys", "cause"),
    [
        ("app/t-$tenant", {}, "whole path segment"),
        ("app/${tenant}", {}, "whole path segment"),
        ("app/$tenant/..", {}, "cannot follow"),
        ("app/*", {}, "not a pattern"),
        ("~kim", {}, "only ~"),
        ("", {}, "empty"),
        ("app", {"excluded": ["$tenant.txt"]}, "whole path segment"),
        ("app", {"excluded": [" "]}, "empty"),
        ("app", {"excluded": ["a\\"]}, "gitignore"),
        ("app", {"base": ".", "relative_to": "repo"}, "keep one"),
    ],
)
def test_keys_that_make_no_sense_are_refused_at_load(rule, under, keys, cause):
    with pytest.raises(ValueError, match=cause):
        rule(under, **keys)


@pytest.mark.parametrize(
    ("pattern", "denied", "allowed"),
    [
        ("*.env", [".env", "x/prod.env", "A.ENV", "a\nb/.env", "x.env/y"], ["env", "a.envy", "."]),
        ("keys/", ["keys", "keys/a/b", "x/keys/a"], ["monkeys"]),
        ("keys/*", ["keys/a", "keys/a/b"], ["x/keys/a"]),
        ("**/keys/*.pem", ["keys/a.pem", "x/y/keys/a.pem"], ["keys/a.txt"]),
        ("/notes", ["notes/a.txt"], ["x/notes"]),
        ("./notes", ["notes/a.txt"], ["x/notes"]),
        ("./app/notes", ["notes", "notes/a.txt"], ["a"]),
        ("alias/notes/*.txt", ["notes/a.txt"], ["notes/a.md"]),
        ("~/app/notes", ["notes/a.txt"], ["a"]),
        ("{top}/alias/notes/", ["notes", "notes/a.txt"], ["a"]),
        ("app", ["app/x"], ["a"]),
        ("#*#", ["#draft#"], ["draft"]),
        ("비밀", [unicodedata.normalize("NFD", "비밀/a")], ["공개"]),
    ],
)
def test_an_exclusion_holds_however_it_is_written(top, rule, pattern, denied, allowed):
    excepting = rule("app", excluded=[pattern.format(top=top)])
    assert [value for value in denied + allowed if passes(excepting, value)] == allowed


def test_an_exclusion_is_named_and_can_be_taken_back(rule):
    excepting = rule("app", excluded=["*.env", "!example.env"])
    assert passes(excepting, "example.env") and not passes(excepting, "Example.env")
    violation = refusal(excepting, "a.env")
    assert violation.message == "'a.env' is excluded by '*.env'"
    assert violation.remedy == "remove '*.env' from `except`"


@pytest.mark.parametrize(
    "patterns",
    [
        ["*.env", "docs*", "!docs"],
        [".*", "!.github"],
        ["keys/", "*.env", "!ok.env"],
        ["keys/*", "*.env", "!keys/sub"],
        ["keys/**", "!keys/sub", "!keys/a.md"],
        ["*", "!*/", "!*.md"],
        ["*.md", "!docs/**"],
    ],
    ids=" ".join,
)
def test_what_is_taken_back_is_what_git_takes_back(top, rule, patterns):
    folders = ("", "docs/", "docs-old/", ".github/", "keys/", "keys/sub/")
    paths = [folder + name for folder in folders for name in ("a.md", ".env", "ok.env")]
    (top / "app/.gitignore").write_text("\n".join(patterns))
    for folder in folders:
        (top / "app" / folder).mkdir(exist_ok=True)
    git = ["git", "-C", top / "app", "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    ignored = subprocess.check_output([*git, "check-ignore", *paths], text=True).split()
    excepting = rule("app", excluded=patterns)
    assert [path for path in paths if not passes(excepting, path)] == ignored


def test_an_exclusion_covers_both_names_of_a_link(top, rule):
    (top / "app/.env").symlink_to("a")
    (top / "app/plain").symlink_to("real.env")
    excepting = rule("app", excluded=["*.env"])
    assert [passes(excepting, name) for name in (".env", "plain", "link")] == [False, False, True]


@pytest.mark.parametrize("name", ["*", "[a]", "!a", "#a", "a ", "a\\", "?"])
@pytest.mark.parametrize("pattern", ["$name", "notes/$name"])
def test_a_bound_exclusion_is_literal(rule, pattern, name):
    excepting = rule("app", excluded=[pattern])
    assert not passes(excepting, f"notes/{name}", bind={"name": name})
    assert passes(excepting, "notes/a", bind={"name": name})


def test_a_bound_exclusion_may_be_a_list_of_paths(top, rule):
    excepting, bind = rule("app", excluded=["$held"]), {"held": [f"{top}/alias/t1", "notes/a.txt"]}
    values = ["t1/a", "notes/a.txt", "t2/a"]
    assert [passes(excepting, value, bind=bind) for value in values] == [False, False, True]


@pytest.fixture
def guarded(top, rule):
    protected = Protected(
        policy=f"{top}/app/conf/café.yaml",
        state=(f"{top}/app/logs/audit.jsonl", f"{top}/app/state.db"),
        modules=(f"{top}/app/tools.py", f"{top}/app/pkg/mail.py"),
    )
    return lambda value, **options: passes(rule("app"), value, protected=protected, **options)


@pytest.mark.parametrize(
    "value",
    [
        *("conf/café.yaml", "CONF/CAFE\u0301.yaml", "conf/caf\u200cé.yaml", "notes/../state.db"),
        *("state.db-wal", "STATE.DB-shm", "logs/audit.jsonl", "logs/audit.jsonl.1", "innocent"),
    ],
)
def test_the_policy_the_audit_and_the_store_are_never_admitted(top, guarded, value):
    (top / "app/innocent").symlink_to("state.db")
    assert not guarded(value) and not guarded(value, effect="write", anchor=True)


@pytest.mark.parametrize(
    "value",
    [
        *("tools.py", "Tools.PY", "tools", "tools/__init__.py", "tools.abi3.so", "tools.so"),
        *("__pycache__", "__pycache__/tools.cpython-311.pyc", "pkg/__pycache__/x", "pkg.py"),
        *("pkg/__init__.py", "pkg/mail/__init__.pyc", "pkg/mail.cpython-311-darwin.so"),
    ],
)
def test_a_write_cannot_replace_or_shadow_a_tools_module(guarded, value):
    assert guarded(value) and not guarded(value, effect="write", anchor=True)


@pytest.mark.parametrize("value", [".", "conf", "logs/", "pkg"])
def test_a_write_cannot_name_their_folders_except_as_an_anchor(guarded, value):
    assert not guarded(value, effect="write") and not guarded(value, effect="destroy")
    assert guarded(value) and guarded(value, effect="write", anchor=True)


@pytest.mark.parametrize(
    "value",
    ["notes", "main.py", "tools.md", "conf/other.yaml", "state.dbx", "notes/tools.py", "pkg/a.txt"],
)
def test_their_neighbours_can_be_written(guarded, value):
    assert guarded(value, effect="write")


@pytest.mark.parametrize(
    "value", ["notes/a.txt", "link", "./-new", "notes/../a", ".", "pages/[id].tsx", "../app/a"]
)
def test_a_path_relative_to_an_argument_is_passed_as_typed(top, rule, value):
    options = {"effect": "write", "siblings": {"repo": f"{top}/app"}}
    assert check(rule(relative_to="repo"), value, **options) == value
    assert check(rule("app", relative_to="repo"), value, **options) == value


@pytest.mark.parametrize(
    "value",
    [
        *("../outside/b", "out/b", "/etc/passwd", "~/a", "--force", ":/a"),
        *("deep/../../a", "../made/../app/a", "../outside/back"),
    ],
)
def test_no_reading_of_a_path_as_typed_leaves_the_root(top, rule, value):
    (top / "app/deep").symlink_to("notes/x")
    (top / "outside/back").symlink_to("../app/a")
    assert not passes(rule(relative_to="repo"), value, siblings={"repo": f"{top}/app"})


@pytest.mark.parametrize("value", ["here/a", "/proc/self/cwd/a", "../" * 20 + "proc/self/cwd/a"])
def test_a_path_as_typed_may_not_depend_on_the_process_that_opens_it(top, rule, monkeypatch, value):
    (top / "app/here").symlink_to("/proc/self/cwd")
    monkeypatch.chdir(top / "app")
    assert check(rule("app"), value) == f"{top}/app/a"
    found = refusal(rule(relative_to="repo"), value, siblings={"repo": f"{top}/app"})
    assert "/proc" in found.message


@pytest.mark.parametrize("siblings", [{}, {"repo": None}, {"repo": "app"}, {"repo": ["/"]}])
def test_a_path_relative_to_nothing_known_is_refused(rule, siblings):
    assert "`repo`" in refusal(rule("app", relative_to="repo"), "a", siblings=siblings).message


def test_an_empty_under_stays_empty_beside_relative_to(top):
    empty = PathRule(under=[], relative_to="r", folder="/", home="/", resolve=os.path.realpath)
    assert not passes(empty, "a", siblings={"r": f"{top}/app"})
