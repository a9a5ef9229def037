"""`${NAME}` and `${NAME:-text}` in a policy's values. As in a shell, `text` stands in for a
variable that is unset or empty."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh", "pwsh"}
_COMMAND_OPTION = re.compile(r"-[A-Za-z]*c[A-Za-z]*|--command(=.*)?|-Command", re.DOTALL)


def expand(text: str, values: Mapping[str, str] = os.environ) -> str:
    """A variable with neither a value nor a default becomes empty, so ask `unset` first."""
    return VARIABLE.sub(lambda found: values.get(found[1]) or found[2] or "", text)


def unset(text: str, values: Mapping[str, str] = os.environ) -> list[str]:
    """The variables in `text` that have neither a value nor a default."""
    found = VARIABLE.finditer(text)
    return [each[1] for each in found if each[2] is None and each[1] not in values]


def expand_command(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Replaces the variables that `env` has, except in a shell's `-c` text.

    There a value would be read as code, and the shell finds the variable in its environment anyway.
    """

    def value(found: re.Match[str]) -> str:
        return expand(found[0], env) if found[1] in env else found[0]

    expanded: list[str] = []
    in_shell = awaits_text = False
    for index, word in enumerate(words):
        is_option = word.startswith(("-", "+"))
        awaits_text |= in_shell and _COMMAND_OPTION.fullmatch(word) is not None
        # An option such as `-o pipefail` has a value, which is not yet the text.
        is_value = index > 0 and re.fullmatch(r"[-+][A-Za-z]*[oO]", words[index - 1]) is not None
        expanded.append(word if awaits_text else VARIABLE.sub(value, word))
        if awaits_text and not (is_option or is_value):
            in_shell = awaits_text = False
        else:
            in_shell |= os.path.basename(expanded[-1]) in _SHELLS
    return expanded
