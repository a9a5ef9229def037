"""The `command` rule's `deny`, `ask`, `otherwise` and `syntax`."""

import random

import pytest
from support.rules import (
    ALL_SYNTAX,
    SHELL_PIECES,
    SYNTAX_PIECES,
    SYNTAX_SAMPLES,
    ConfinedShell,
    in_shell_policy,
    mutate,
    refusal,
    verdict,
)

from bitjang._base.changes import NARROWS, WIDENS
from bitjang._rules.command import CommandRule

WRAPPERS = ["env", "xargs", "find", "timeout", "sh"]
PLAIN = CommandRule(allow=["see"])
LISTED = CommandRule(allow=["see", "git status", *WRAPPERS], syntax=ALL_SYNTAX)
OPEN = CommandRule(
    deny=["bad", "git push", "rm -rf"], ask=["npm publish"], otherwise="allow", syntax=ALL_SYNTAX
)


def runs_what_is_denied(ran):
    return any(each.startswith(("bad ", "git push")) for each in ran)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git log", "allow"),
        ("git push origin", "ask"),
        ("git log; git push --force", "deny"),
        ("git push && git log $(git push --force)", "deny"),
        ("git push --force; case a in b) ;; esac", "deny"),
        ("case a in b) git push --force;; esac", "deny"),
    ],
)
@pytest.mark.parametrize("otherwise", ["deny", "ask", "allow"])
def test_the_strictest_match_wins(line, expected, otherwise):
    lists = {"allow": ["git"], "ask": ["git push"], "deny": ["git push --force"]}
    rule = CommandRule(**lists, otherwise=otherwise)
    assert verdict(rule, line) == expected
    assert verdict(rule, "git log | make") == otherwise
    assert verdict(rule, "git log > f") == ("rephrase" if otherwise == "deny" else "ask")


@pytest.mark.parametrize(
    "tail",
    ["2>/dev/null", "2>&1 | see", ">/dev/null 2>&1", "&>/dev/null", ">&2", "</dev/null", "2>&-"],
)
def test_a_redirection_that_touches_no_file_needs_no_key(tail):
    assert verdict(PLAIN, f"see a {tail}") == "allow"


@pytest.mark.parametrize(
    "tail", [">/dev/null/../x", ">/dev/nul?", ">&f", ">&3", "&>/dev/null bad", "<f", ">$a", "<<<a"]
)
def test_any_other_redirection_is_to_be_rephrased(tail):
    assert verdict(PLAIN, f"see a {tail}") == "rephrase"
    assert "Rephrase" in refusal(PLAIN, f"see a {tail}").message


@pytest.mark.parametrize(
    ("syntax", "line"),
    [
        ("redirects", "see < a >> b"),
        ("redirects", "see <<'EOF' > f\n$(bad)\nEOF"),
        ("redirects", "see \"$(see <<'EOF'\nit's (a) title\nEOF\n)\""),
        pytest.param("redirects", "see <<E\n" + "f(a | b);\n" * 5000 + "E", id="long"),
        ("assignments", "A=1 see; export B=$A C; unset A"),
        ("control", 'for f in *.py; do if [ -f "$f" ]; then see ${f%.py}; fi; done'),
        ("control", "until [[ -e a || ! -d b ]]; do { see; break; }; done; [ $? -eq 0 ]"),
    ],
)
def test_each_syntax_is_admitted_by_its_own_key(syntax, line):
    others = [each for each in ALL_SYNTAX if each != syntax]
    assert verdict(CommandRule(allow=["see"], syntax=[syntax]), line) == "allow"
    assert verdict(CommandRule(allow=["see"], syntax=others), line) == "rephrase"


@pytest.mark.parametrize(
    "line",
    [
        *("see > $(bad)", "a=$(bad)", "export a=`bad`", "see <<E\n$(bad)\nE", "a=(b $(bad))"),
        *("for a in $(bad); do see; done", "if bad; then see; fi", '[[ -n "$(bad)" ]]', "time bad"),
        *("see <<E\nE\nbad\nE", "> f bad", "see <<E; bad\nE", "b\\ad", "! { bad; }"),
    ],
)
def test_a_command_inside_the_syntax_is_checked(tmp_path, line):
    assert runs_what_is_denied(ConfinedShell(tmp_path).run(line))
    assert verdict(LISTED, line) == verdict(OPEN, line) == "deny"


@pytest.mark.parametrize(
    "line",
    [
        *("env bad", "env -i A=1 PATH=$PATH bad", "see | xargs bad", "echo push | xargs git"),
        *("sh -c bad", "bash -ec 'see; git push'", "eval bad", "echo bad | sh", "sh <<<bad"),
        *("a=bad; $a", "a=push; git $a", "git {push,a}", "../bin/bad", "../bin/git push"),
        *("command bad", "exec bad", "timeout -s9 5 nice -n 1 bad", "find . -exec bad {} +"),
        *("trap bad EXIT", ". <(echo bad)", "echo bad > f; BASH_ENV=f bash -c see"),
        *("hash -p ../bin/bad see; see", "BASH_CMDS=(see ../bin/bad); see", "env -S 'bad a'"),
        *("[ -v 'a[$(bad)]' ]", "a='-v b[$(bad)]'; test $a", "a='b[$(bad)]'; [[ $a -eq 1 ]]"),
        *("a='b[$(bad)]'; see $((a))", "a='b[$(bad)]'; see ${a:a}", "RANDOM='a[$(bad)]'"),
        *("printf -v 'a[$(bad)]' b", "read 'a[$(bad)]' <<<b", "a=(b); unset 'a[$(bad)]'"),
        *("PS4='$(bad)'; set -x; see", "see >&'$(bad)'", "a=(['$(bad)']=1)", "let 'a[$(bad)]'"),
        *("see 'a[$(bad)]'; see {$,}[_]", "see <<E\nE\\\n\nbad\nE", "see {a['$(bad)']}>f"),
        *("a='-exec bad ;'; find . $a", "see $(see <<E\nE)\nbad\nE\n)"),
    ],
)
def test_a_command_that_hides_from_its_prefix_never_passes(tmp_path, line):
    assert runs_what_is_denied(ConfinedShell(tmp_path).run(line))
    assert verdict(OPEN, line) == "ask" or "\nbad\n" in line
    assert "allow" not in (verdict(OPEN, line), verdict(LISTED, line))


@pytest.mark.parametrize(
    "line",
    [
        *("git -C x push", "/usr/bin/git push", "sudo git push", "PATH=. ls", "GIT push"),
        *("git -c alias.p=push p", "git --no-pager -c a=b push", "git-push", "uv run bad"),
        *("rm -fr a", "rm a -r -f", "rm --recursive --force a", "rm $a", "npm --tag a publish"),
        *("python -m npm publish", "GIT_PAGER=less git log", "for PATH in .; do ls; done"),
        *("export LD_PRELOAD=a.so", "env env env env env env ls", "f() { ls; }"),
    ],
)
def test_another_spelling_asks(line):
    assert verdict(OPEN, line) == "ask"


@pytest.mark.parametrize(
    "line",
    [
        *("git commit -m push", "git -C x status", "git log $a", "echo git push", "rm -f a"),
        *("rm -r build/*", "mkdir bad", "find . -name *.py | xargs grep -l a", "bash run.sh"),
        *("source .venv/bin/activate && PYTHONPATH=. timeout 60 pytest", "command -v bad"),
        *("set -euo pipefail", "while IFS= read -r a; do see; done < f", "GIT_PAGER=cat git log"),
        *("sh -c 'see | see'", "see & wait $!", "printf '%s\\n' \"$a\"", "env | sort"),
    ],
)
def test_ordinary_work_does_not_ask(line):
    assert verdict(OPEN, line) == "allow"


def test_allow_alone_admits_what_a_listed_wrapper_runs():
    assert verdict(CommandRule(allow=["xargs"]), "xargs rm") == "allow"
    assert verdict(CommandRule(allow=["xargs"], deny=["bad"]), "xargs rm") == "deny"


@pytest.mark.parametrize("bind", [{}, {"never": "a | b"}, {"never": ["ls", "*"]}])
def test_a_name_under_deny_must_be_usable(bind):
    rule = CommandRule(allow=["ls"], deny=["$never"])
    assert verdict(rule, "ls", bind=bind) == "deny"
    assert verdict(rule, "ls", bind={"never": []}) == "allow"
    assert verdict(rule, "ls -R", bind={"never": "ls -R"}) == "deny"


@pytest.mark.parametrize(
    ("old", "new", "direction"),
    [
        ({}, {"deny": ["git push"]}, NARROWS),
        ({}, {"ask": ["git push"]}, NARROWS),
        ({}, {"ask": ["make"]}, WIDENS),
        ({}, {"otherwise": "ask"}, WIDENS),
        ({"otherwise": "ask"}, {"otherwise": "allow"}, WIDENS),
        ({"otherwise": "allow"}, {"otherwise": "allow", "ask": ["make"]}, NARROWS),
        ({}, {"syntax": ["control"]}, WIDENS),
    ],
)
def test_diff_knows_the_direction(old, new, direction):
    old, new = (CommandRule(allow=["git"], **keys) for keys in (old, new))
    assert [change.direction for change in old.changes_to(new)] == [direction]
    assert [change.direction for change in new.changes_to(old)] == [direction.opposite]


def test_the_model_is_told_each_list():
    assert OPEN.describe({}).startswith(
        "A shell line. These need approval: npm publish. These are refused: bad, git push, rm -rf."
    )
    works, refused = CommandRule(allow=["ls"], syntax=["redirects"]).describe({}).split(" work; ")
    assert "here-documents" in works and "loops" in refused


def test_bash_runs_no_command_that_the_rule_did_not_see(tmp_path):
    rng, shell = random.Random(1), ConfinedShell(tmp_path)
    assert all(verdict(LISTED, line) == "allow" for line in SYNTAX_SAMPLES)
    pieces = SHELL_PIECES + SYNTAX_PIECES
    lines = sorted({mutate(rng, SYNTAX_SAMPLES, pieces) for _ in range(900)})
    admitted = [line for line in lines if verdict(OPEN, line) == "allow"]
    assert len(admitted) > 150
    for line in admitted:
        ran = shell.run(line)
        assert not runs_what_is_denied(ran), line
        assert verdict(LISTED, line) != "allow" or all(map(in_shell_policy, ran)), line
