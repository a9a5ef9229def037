"""Statements that look at a table or at a plan. Each needs the rights of what it looks at.

These forms are matched whole, with no comment inside them. A database that lacks one of them
reports a syntax error, so they are the same for every dialect.
"""

from __future__ import annotations

import re

# SQLite's pragmas that take a table, and only read.
TABLE_PRAGMAS = ("table_info", "table_xinfo", "index_list", "foreign_key_list")

_PART = r"""(?:[A-Za-z_]\w*+|"[\w -]+"|`[\w -]+`|\[[\w -]+\]|'[\w -]+')"""
_OPTION = (
    r"(?:ANALY[SZ]E|VERBOSE|COSTS|SETTINGS|GENERIC_PLAN|BUFFERS|SERIALIZE|WAL|TIMING|SUMMARY"
    r"|MEMORY|FORMAT)(?: (?:TRUE|FALSE|ON|OFF|0|1|TEXT|XML|JSON|YAML|NONE|BINARY))?"
)
_LEADING_COMMENTS = r"(?:~--[ ][^\r\n]*+\r?\n)*+~"


def _compile(pattern: str) -> re.Pattern[str]:
    """In `pattern`, a space stands for white space, and `~` for white space that may be absent."""
    spaced = re.sub(r" (?!-?\])", lambda _: r"[ \t\r\n]++", _LEADING_COMMENTS + pattern)
    return re.compile(spaced.replace("~", r"[ \t\r\n]*+"), re.IGNORECASE | re.ASCII)


_EXPLAIN = _compile(
    rf"(?:EXPLAIN|DESCRIBE|DESC)(?:~\(~{_OPTION}(?:~,~{_OPTION})*+~\)"
    r"|(?: (?:QUERY PLAN|ANALY[SZ]E|VERBOSE|EXTENDED|FORMAT~=~(?:JSON|TREE|TRADITIONAL))\b)*+)"
    r"~(?=\b(?:SELECT|WITH|VALUES|INSERT|UPDATE|DELETE)\b|\(|--|/\*)"
)
_SHOW = _compile(
    r"(?:DESCRIBE|DESC|EXPLAIN|SHOW CREATE (?:TABLE|VIEW)"
    r"|SHOW (?:EXTENDED )?(?:FULL )?(?:COLUMNS|FIELDS|INDEX|INDEXES|KEYS) (?:FROM|IN))"
    rf" (?:(?P<schema>{_PART})\.)?(?P<table>{_PART})"
    rf"(?: (?:FROM|IN) (?P<database>{_PART}))?(?: LIKE '[\w%]*')?(?:~;)*+~"
)
_PRAGMA = _compile(
    rf"PRAGMA (?:(?P<schema>{_PART})\.)?(?:{'|'.join(TABLE_PRAGMAS)})"
    rf"~(?:=|(?P<bracket>\())~(?P<table>{_PART})(?(bracket)~\))(?:~;)*+~"
)
# A list of all the tables needs the right to read the catalogue.
_CATALOGUES = {
    _compile(r"SHOW (?:FULL )?TABLES(?: LIKE '[\w%]*')?(?:~;)*+~"): "information_schema.tables",
    _compile(r"PRAGMA table_list(?:~;)*+~"): "sqlite_master",
}


def without_explain(text: str) -> str:
    """The statement that `text` explains, or else `text`. With ANALYZE it really runs."""
    found = _EXPLAIN.match(text)
    return text[found.end() :] if found else text


def inspected_table(text: str) -> list[str] | None:
    """If `text` only describes a table, the parts of its name, each with its quotes."""
    if found := _SHOW.fullmatch(text) or _PRAGMA.fullmatch(text):
        schema = found.groupdict().get("database") or found["schema"]
        return [schema, found["table"]] if schema else [found["table"]]
    return next(
        (name.split(".") for form, name in _CATALOGUES.items() if form.fullmatch(text)), None
    )
