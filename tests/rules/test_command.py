import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.rules import (
    SHELL_PIECES,
    SHELL_SAMPLES,
    Shell,
    check,
    in_shell_policy,
    mutate,
    passes,
    refusal,
)

from bitjang._base.rule import Mistyped
from bitjang._rules.command import CommandRule

RULE = CommandRule(allow=["git status", "git log", "head", "echo", "ls", "grep", "find", "cd"])
STUBS = CommandRule(allow=["git status", "see"])


@pytest.mark.parametrize(
    "line",
    [
        *("git status | head -5", 'echo "a && b"', 'ls "Q3 plan"', "ls Q3\\ plan", "ls 문서", ""),
        *("cd src && ls -la *.py ~/x {a,b} [ab]?; ls", "(cd src; ls) || echo none", "! grep a b"),
        *("git log --format='%h $(x)' HEAD~3..@{u}", "'git'  \"status\"", "ls \\\n  -l\nls\n"),
        *('echo "$(git status) in $PWD" ${HOME}/x $?', "echo `ls`", "head <(ls) # the list"),
        *('grep -E "^a|b$" x', "grep a$ x", 'echo "a \\"b\\" \\$c\nd"', "echo a#b a=b {1..3}"),
        *("find . -name '*.py' \\( -type f \\)", "echo 'it'\\''s'", 'echo "a $(echo "b c")"'),
        *("grep $'a\\tb\\r' x", 'echo "costs $5"', 'ls "${OUT:-./build}"'),
        *('echo "$(ls) $(ls)"', "ls |\n head", "# first\nls", "echo ''", 'grep "a$\\|b" x'),
    ],
)
def test_ordinary_commands_pass_as_typed(line):
    assert check(RULE, line) == line


@pytest.mark.parametrize(
    "word",
    [
        *("$PATH['$(bad)']", '"$0[_]"', "$?[_]", "$+path[_]", "$~_", "$é[_]", '"$PATH\\\n[_]"'),
        *("$PATH[1][_]", "$PATH:F:_:h", "$PATH:h:F:_:h"),
    ],
)
def test_what_zsh_would_evaluate_passes_only_with_the_syntax_of_a_sandbox(word):
    assert "zsh" in refusal(RULE, f"ls {word}").message
    assert passes(CommandRule(allow=["ls"], syntax=["redirects"]), f"ls {word}")


def test_what_zsh_leaves_as_text_passes():
    assert passes(RULE, 'echo "$a[0]" "${a}[b]" $IMAGE:latest $HOST:80 "^a$=" "$a:$FILE"')


def test_a_function_is_called_one():
    assert "defines the function 'f'" in refusal(RULE, "f(){ echo hi; }; f").message


def test_the_unlisted_command_is_named():
    violation = refusal(STUBS, "git status && touch x")
    assert violation.message == "'touch x' is not an allowed command; these are: git status, see"
    assert violation.remedy == "add 'touch' to `allow`"
    assert refusal(STUBS, "git push origin").remedy == "add 'git push' to `allow`"


@pytest.mark.parametrize(
    "line",
    [
        *("see; bad", "see | bad", "see & bad", "see\nbad", "see $(bad)", 'see "`bad`"', "(bad)"),
        *("see <(bad)", "see ${a:-`bad`}", "see <<E\n`bad`\nE", "see `see \\`bad\\``", "a=1 bad"),
        *("see\n\\bad", "see\n\\\nbad", 'see "$\\\n(bad)"', "see a\\ #; bad", "see \\ #; bad"),
        *("see $(('a[$(bad)]'))", "see a\\\n#; bad", "see `see '`; bad; `'`", "see > x"),
        *(
            "git statusx",
            "git -c a status",
            "git status\\\nx",
            "git status$(see)x",
            "git {a,status}",
        ),
        *("time bad", "see() { bad; }; see", "if see; then bad; fi", "see\xa0#; bad"),
    ],
)
def test_what_makes_bash_run_something_else_is_refused(tmp_path, line):
    assert not all(map(in_shell_policy, Shell(tmp_path).run(line)))
    refusal(STUBS, line)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ls > out", "'> out' is a redirection"),
        ("ls 2>log", "a redirection"),
        ("PATH=. ls", "'PATH=.' is an assignment"),
        ("export A=1", "an assignment"),
        ("for a in b; do ls; done", "for statement"),
        ("echo $'a\\'b'", "cannot be checked"),
        ("echo ${a@P}", "cannot be checked"),
        ("$CMD status", "not an allowed command"),
        ("./ls", "not an allowed command"),
        ("echo 'open", "cannot be read"),
        ("ls\r\n", "control character '\\r'"),
        pytest.param("ls " * 6000, "too long", id="long"),
        pytest.param("echo $(" * 900 + "ls" + ")" * 900, "nested over", id="nested"),
        pytest.param(")" * 16_000, "operators and brackets", id="operators"),
    ],
)
def test_unlisted_syntax_is_refused_with_its_cause(line, cause):
    assert cause in refusal(RULE, line).message


def test_a_long_chain_is_not_nesting():
    assert passes(RULE, " && ".join(["ls"] * 1000))


@pytest.mark.parametrize(
    "entry", ["", "git *", "ls | head", "time", "A=1 ls", "git log $ref", "'a"]
)
def test_a_prefix_is_plain_words(entry):
    with pytest.raises(ValueError):
        CommandRule(allow=[entry])


def test_a_bound_prefix_is_literal():
    rule = CommandRule(allow=["$test"])
    assert passes(rule, "make test -j2", bind={"test": "make test"})
    assert not any(passes(rule, "make", bind={"test": value}) for value in ("", " ", "*", None))
    with pytest.raises(Mistyped):
        check(rule, 5)


def test_a_missing_extra_shows_at_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    with pytest.raises(ImportError):
        CommandRule(allow=["ls"])


def test_threads_can_share_a_rule():
    with ThreadPoolExecutor(8) as pool:
        verdicts = pool.map(lambda line: passes(RULE, line), ["ls | head", "ls | rm"] * 200)
    assert list(verdicts) == [True, False] * 200


@pytest.mark.parametrize("program", ["bash", "sh"])
def test_the_shell_runs_only_listed_commands_of_an_admitted_line(tmp_path, program):
    rng, shell = random.Random(program), Shell(tmp_path, program)
    lines = sorted({mutate(rng, SHELL_SAMPLES, SHELL_PIECES) for _ in range(1500)})
    admitted = [line for line in lines if passes(STUBS, line)]
    assert len(admitted) > 200
    for line in admitted:
        assert all(map(in_shell_policy, shell.run(line))), line
