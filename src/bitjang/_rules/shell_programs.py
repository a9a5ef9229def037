"""What a command can run besides itself: wrappers such as `env`, and built-ins that evaluate text.

An interpreter or a script can run anything, and is not followed. That is the sandbox's job.

A line cannot be read for certain if it holds `eval`, `sudo`, `trap`, `alias`, a pipe into a shell,
a test with `-v` or an unquoted variable, or a git alias; or if it sets a variable that changes what
runs, such as `PATH`, `BASH_ENV` or `LD_PRELOAD`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from .._base.rule import shown
from .shell import ASSIGNMENT, Command
from .shell_words import Unreadable, Word

# Each runs the command that follows its options. The pattern is for the options that are
# understood, with a NUL after each word.
_VALUE = r"[^\0]+\0"
_WRAPPERS = {
    "builtin": "",
    "command": r"(?:-p\0)?",
    "env": rf"(?:-i?\0|--ignore-environment\0|(?:-[uC]\0?|--unset=|--chdir=){_VALUE})*",
    "exec": "",
    "nice": r"(?:(?:-n\0?)?-?\d+\0)?",
    "nohup": "",
    "setsid": r"(?:-[fw]\0)*",
    "stdbuf": rf"(?:-[ioe]\0?{_VALUE})*",
    "time": r"(?:-[pv]\0)*",
    "timeout": rf"(?:-[ks]\0?{_VALUE}|--(?:foreground|preserve-status|[a-z-]+=\w+)\0)*[\d.]+\w?\0",
    "xargs": rf"(?:-[0rtx]+\0|--(?:null|no-run-if-empty)\0|-[adILnPs]\0?{_VALUE})*",
}
_SHELLS = {"sh", "bash", "dash"}
_SHELL_OPTIONS = re.compile(r"(?:-[eluvxn]+\0|-[eux]*o\0pipefail\0|--(?:login|norc|noprofile)\0)*")
_SET_OPTIONS = re.compile(
    r"(?:[-+][aefuvxE]+\0|[-+][aefuvxE]*o\0(?:pipefail|errexit|nounset|xtrace|noglob)\0)*"
)
# These run, or arrange to run, text or commands in ways that are not followed.
_OPAQUE = {
    *("alias", "bind", "compgen", "complete", "declare", "enable", "eval", "fc", "getopts"),
    *("let", "local", "mapfile", "readarray", "readonly", "shopt", "trap", "typeset"),
    *("ash", "csh", "fish", "ksh", "mksh", "rbash", "tcsh", "zsh", "busybox", "toybox"),
    *("doas", "pkexec", "runuser", "setpriv", "sg", "su", "sudo"),
    *("at", "batch", "bwrap", "chroot", "chrt", "fakeroot", "flock", "ionice", "ltrace"),
    *("nsenter", "parallel", "prlimit", "screen", "script", "setarch", "strace", "systemd-run"),
    *("taskset", "tmux", "unbuffer", "unshare", "watch"),
}
# These set or look up the variable that an option names, or run a command.
_OPTION_EVALUATES = {"hash": "p", "jobs": "x", "wait": "p"}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_COMPARES_NUMBERS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_NUMBER = re.compile(r'"?(?:-?\d+|\$[?#!])"?', re.ASCII)
# Variables that choose which program a word means, hold code, or are arithmetic when they are set.
_STEERS = re.compile(
    r"PATH|ENV|BASH\w*|SHELL(?:OPTS)?|ZDOTDIR|PS[0-4]|PROMPT_COMMAND|POSIXLY_CORRECT|EXECIGNORE"
    r"|LD_(?:PRELOAD|AUDIT)|DYLD_INSERT_LIBRARIES|S?RANDOM|OPTIND|HISTCMD|SECONDS|LINENO|MAILCHECK"
    r"|GIT_(?:CONFIG\w*|EXEC_PATH|SSH\w*|EXTERNAL_DIFF|PROXY_COMMAND)|LESS(?:OPEN|CLOSE)"
)
_NAMES_A_PROGRAM = re.compile(r"\w*(?:PAGER|EDITOR|ASKPASS)|VISUAL|BROWSER")
_GIT_RUNS = re.compile(
    r"(?i)(?:--config-env=)?(?:alias\.|include\.|core\.(?:sshcommand|fsmonitor|hookspath)"
    r"|(?:core\.(?:pager|editor)|sequence\.editor|diff\.external)=(?!(?:cat|true)?$))"
)
_ANY_WORDS = Word("...", None, splits=True)


def program_of(word: Word) -> str:
    """Without its folder, and in one letter case, since some disks ignore that."""
    return (word.text or "").rpartition("/")[2].lower()


def runs_others(prefix: str) -> bool:
    """Whether a command that starts with `prefix` is one that exists to run others."""
    program = prefix.split()[0].rpartition("/")[2]
    return program in {*_WRAPPERS, *_SHELLS, *_OPAQUE, "find"}


def check_variable(name: str, value: str | None) -> None:
    """Raises `Unreadable` if setting it can change what the line's commands run."""
    if (
        not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        or _STEERS.fullmatch(name)
        or (_NAMES_A_PROGRAM.fullmatch(name) and value not in ("", "cat", "true", ":"))
    ):
        raise Unreadable(f"setting {shown(name)} can change what runs")


def run_by(command: Command) -> Iterator[Command | str]:
    """The commands, and the whole lines, that `command` runs. Raises `Unreadable` in doubt."""
    program, rest = program_of(command.words[0]), command.words[1:]
    if not program or program in _OPAQUE or not _is_plain(program, rest):
        raise _hides(command)
    if program == "command" and rest and rest[0].text in ("-v", "-V"):
        return
    if program in _WRAPPERS:
        if words := _wrapped(program, command):
            yield _as_command(words)
    elif program == "find":
        yield from _found_actions(command)
    elif program in _SHELLS:
        match _after(_SHELL_OPTIONS, rest):
            case [Word(text=str(flag)), Word(text=str(line)), *_] if re.fullmatch(
                r"-[eluvx]*c[eluvx]*", flag
            ) and not line.startswith(("-", "+")):
                yield line
            case [script, *_] if _is_script(script) or script.text == "--version":
                pass
            case _:
                raise _hides(command)


def _hides(command: Command) -> Unreadable:
    return Unreadable(f"what {shown(command.text)} runs cannot be checked")


def _as_command(words: list[Word]) -> Command:
    return Command(" ".join(word.source for word in words), words)


def _after(options: re.Pattern[str] | str, words: list[Word]) -> list[Word]:
    """The words after the options. An option that is not spelt out is left in."""
    spelt = next((at for at, word in enumerate(words) if word.text is None), len(words))
    found = re.match(options, "".join(f"{word.text}\0" for word in words[:spelt]))
    return words[found[0].count("\0") :] if found else words


def _wrapped(program: str, command: Command) -> list[Word]:
    words = _after(_WRAPPERS[program] + r"(?:--\0)?", command.words[1:])
    options = [word.text or "" for word in command.words[1 : len(command.words) - len(words)]]
    while program == "env" and words and not words[0].splits:
        name, equals, value = (words[0].text or words[0].shape).partition("=")
        if not equals:
            break
        check_variable(name, value)
        words = words[1:]
    if words and (words[0].could_be_option or (program == "timeout" and not options)):
        raise _hides(command)
    if program == "xargs" and words:
        for marker in re.findall(r"(?:^|\0)-I\0?([^\0]+)", "\0".join(options)):
            words = _filled_in(words, marker)
        return [*words, _ANY_WORDS]
    return words


def _filled_in(words: list[Word], marker: str) -> list[Word]:
    return [
        Word(word.source, None, splits=word.splits)
        if word.text is None or marker in word.text
        else word
        for word in words
    ]


def _found_actions(command: Command) -> Iterator[Command]:
    words, at = command.words, 1
    last_end = max((at for at, word in enumerate(words) if word.could_be(";", "+")), default=0)
    while at < len(words):
        word = words[at]
        at += 1
        if word.text in _FIND_ACTIONS:
            start = at
            while at < len(words) and not _ends_action(words[at - 1], words[at]):
                # An expansion here could end this action, and what follows could start another.
                if words[at].could_be(";") and (words[at].splits or last_end > at + 2):
                    raise _hides(command)
                if words[at].text in _FIND_ACTIONS:
                    raise _hides(command)
                at += 1
            if at > start:
                yield _as_command(_filled_in(words[start:at], "{}"))
        elif word.could_be(*_FIND_ACTIONS) and (word.splits or last_end > at):
            raise _hides(command)


def _ends_action(previous: Word, word: Word) -> bool:
    return word.text == ";" or (word.text == "+" and previous.text == "{}")


def _is_script(word: Word) -> bool:
    """Whether it names a file, and not an option or text from a pipe."""
    return bool(word.text) and not re.search(r"^[-+]|(?:^|/)(?:dev|proc)/", word.text or "")


def _is_plain(program: str, rest: list[Word]) -> bool:
    """False if a program that is usually harmless evaluates one of these words."""
    if program in ("[", "test"):
        return _is_plain_test(rest)
    if program == "[[":
        operands = (
            operand
            for at, word in enumerate(rest[:-1])
            if word.text in _COMPARES_NUMBERS
            for operand in (rest[at - 1], rest[at + 1])
        )
        looks_up = any(word.text in ("-v", "-R") for word in rest)
        return not looks_up and all(_NUMBER.fullmatch(word.source) for word in operands)
    if program in ("export", "unset"):
        for word in rest:
            named = ASSIGNMENT.match(word.source)
            name, equals, value = (word.text or "").partition("=")
            check_variable(named[1] if named else name or word.source, value if equals else None)
    elif program == "read":
        for word in _after(rf"(?:-[rs]+\0|-[rs]*[dnNptu]\0[^\0]*\0|-r?d{_VALUE})*", rest):
            check_variable(word.text or word.source, None)
    elif program == "printf" and rest:
        return not rest[0].could_be("-v") and not _may_assign(rest[0])
    elif program == "set":
        return all(word.text == "--" for word in _after(_SET_OPTIONS, rest)[:1])
    elif program in (".", "source"):
        return bool(rest) and _is_script(rest[0])
    elif program == "git":
        return not any(_GIT_RUNS.match(word.text or word.shape) for word in rest)
    elif letter := _OPTION_EVALUATES.get(program):
        options = (word for word in rest if word.could_be_option)
        return all(letter not in (w.text or letter) or _NUMBER.fullmatch(w.source) for w in options)
    return True


def _may_assign(form: Word) -> bool:
    """printf sets a variable with -vNAME, and with %n."""
    if form.text is None:
        return form.could_be_option
    return bool(re.search(r"^-v|%[\d.*-]*n", form.text))


def _is_plain_test(words: list[Word]) -> bool:
    """`-v 'a[$(x)]'` runs x, and an expansion can become either of those words, or both."""
    words = [Word(w.source, "0") if _NUMBER.fullmatch(w.source) else w for w in words]
    for word, following in pairwise([*words, Word("]", "]")]):
        if word.text == "-v" or (word.splits and word.could_be("-v")):
            return False
        if word.could_be("-v") and "[" in (following.text or "["):
            return False
    return True
