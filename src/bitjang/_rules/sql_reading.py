"""What a statement uses, from its whole tree. Syntax that is not listed here is refused."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from .._base.rule import NEVER, Violation, shown
from .sql_inspection import TABLE_PRAGMAS, inspected_table, without_explain
from .sql_tokens import tokenize
from .sql_words import CONSTRUCTORS, ROW_SOURCES, SYNTAX

# The parser backtracks, and these bound its work where the length of the text does not.
MAX_NODES = 20_000
MAX_NODES_PER_TOKEN = 30

_STATEMENTS = (exp.Query, exp.Values, exp.Insert, exp.Update, exp.Delete)
_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Lock)
_LISTED = (
    *(exp.Select, exp.SetOperation, exp.Subquery, exp.With, exp.CTE, exp.Values, exp.From),
    *(exp.Join, exp.Table, exp.TableAlias, exp.Lateral, exp.Where, exp.Group, exp.Having),
    *(exp.Cube, exp.Rollup, exp.GroupingSets, exp.Order, exp.Ordered, exp.Limit, exp.Offset),
    *(exp.Fetch, exp.LimitOptions, exp.Distinct, exp.Window, exp.WindowSpec, exp.Filter),
    *(exp.WithinGroup, exp.Alias, exp.Column, exp.Identifier, exp.Star, exp.Var, exp.Tuple),
    *(exp.Literal, exp.Null, exp.Boolean, exp.HexString, exp.BitString, exp.ByteString),
    *(exp.RawString, exp.National, exp.Placeholder, exp.Parameter, exp.Interval, exp.IntervalSpan),
    *(exp.AtTimeZone, exp.DataType, exp.DataTypeParam, exp.Bracket, exp.Slice, exp.JSONPathPart),
    *(exp.JSONPath, exp.JSONKeyValue, exp.Func, exp.Binary, exp.Unary, exp.Predicate, exp.Any),
    *(exp.Schema, exp.ColumnDef, exp.OnConflict, exp.Returning, *_WRITES),
)
# These are subclasses of listed types, but they change something, so they are refused.
_UNLISTED = (exp.PropertyEQ, exp.NextValueFor)
_KEYWORD_OF: dict[type, TokenType] = {
    exp.Select: TokenType.SELECT,
    exp.Insert: TokenType.INSERT,
    exp.Update: TokenType.UPDATE,
    exp.Delete: TokenType.DELETE,
}

Name = tuple[str, ...]


@dataclass
class Uses:
    # The first keyword that writes or locks.
    write: str | None = None
    tables: list[Name] = field(default_factory=list)
    functions: list[Name] = field(default_factory=list)
    # The function, such as pragma_table_info, through which it names a table.
    pragma: str | None = None


def fold(name: str, dialect: str, *, quoted: bool = False, table: bool = True) -> str:
    """`name` in the form in which the database compares it."""
    exact = quoted if dialect == "postgres" else dialect == "mysql" and table
    return name if exact else name.encode().lower().decode()


def read(text: str, dialect: str) -> Uses:
    """Raises Violation unless all that `text` uses is known."""
    if parts := inspected_table(text):
        folded = (fold(part.strip("\"'`[]"), dialect, quoted=part[0] == '"') for part in parts)
        return Uses(tables=[tuple(folded)])
    text = without_explain(text)
    tokens, tree = _parse(text, dialect)
    uses = Uses()
    # The positions of names such as the `t` of `t(a, b)`, which look like calls and are not.
    declared: set[int | None] = set()
    found: Counter[TokenType | None] = Counter()
    for node, ctes in _walk(tree, tokens, dialect):
        if not _is_listed(node, dialect):
            raise Violation(f"{shown(text)} uses syntax that is not allowed: {node.key}", NEVER)
        found[_KEYWORD_OF.get(type(node))] += not _wraps_values(node)
        if isinstance(node, _WRITES):
            uses.write = uses.write or node.key.upper()
        elif isinstance(node, exp.Table) and (described := _described(node, dialect)):
            uses.tables.append((described,))
            uses.pragma = node.this.name
        elif isinstance(node, exp.Table):
            uses.tables += _table(node, ctes, dialect)
        elif isinstance(node, exp.Anonymous) and not _is_qualified(node):
            if (name := fold(node.name, dialect, table=False)) not in CONSTRUCTORS:
                uses.functions.append((name,))
        elif isinstance(node, exp.TableAlias | exp.Schema) and node.this:
            label = node.this.this if isinstance(node.this, exp.Table) else node.this
            declared.add(label.meta.get("start") if isinstance(label, exp.Identifier) else None)
    del found[None]
    if found != _keywords(tokens, dialect):
        # The parser left a part out of the tree, or made one up.
        raise Violation(f"{shown(text)} has a part that cannot be checked", NEVER)
    uses.functions[:0] = _calls(tokens, declared, dialect)
    if dialect == "postgres":
        uses.functions += _calls_as_columns(tree)
    return uses


def _parse(text: str, dialect: str) -> tuple[list[Token], exp.Expr]:
    try:
        tokens = tokenize(text, dialect)
        budget = min(MAX_NODES, MAX_NODES_PER_TOKEN * len(tokens))
        # With no context, the parser's warnings carry none of the statement into `logging`.
        parser = Dialect.get_or_raise(dialect).parser(max_nodes=budget, error_message_context=0)
        (tree,) = parser.parse(tokens.copy(), text)
    except Violation:
        raise
    except Exception as error:
        # Besides its own errors the parser raises RecursionError, and others on malformed input.
        near = (
            error.errors[0]["highlight"] if isinstance(error, ParseError) and error.errors else ""
        )
        where = f", near {shown(near)}" if near else ""
        raise Violation(f"{shown(text)} cannot be read as {dialect} SQL{where}", NEVER) from None
    if not isinstance(tree, _STATEMENTS):
        raise Violation(f"{shown(text)} is not a SELECT, INSERT, UPDATE or DELETE", NEVER)
    return tokens, tree


def _walk(
    tree: exp.Expr, tokens: list[Token], dialect: str
) -> Iterator[tuple[exp.Expr, frozenset[str]]]:
    """Each node, with the names that surely mean a common table expression there."""
    # The tree merges nested WITH clauses, so only the tokens say which of them is recursive.
    recursive = {
        name.start for word, name in pairwise(tokens) if word.token_type == TokenType.RECURSIVE
    }
    pending = [(tree, frozenset[str]())]
    while pending:
        node, ctes = pending.pop()
        yield node, ctes
        clause = node.args.get("with_")
        recurs = dialect == "sqlite"
        for cte in clause.expressions if clause else ():
            name = cte.args["alias"].this
            recurs = recurs or name.meta.get("start") in recursive
            before, ctes = ctes, ctes | {_folded(name, dialect)}
            pending.append((cte, ctes if recurs else before))
        children = [child for child in node.iter_expressions() if child is not clause]
        pending += [(child, ctes) for child in reversed(children)]


def _wraps_values(node: exp.Expr) -> bool:
    """Whether this is the `SELECT *`, with no place in the text, that the parser puts on VALUES."""
    source = node.args.get("from_") if isinstance(node, exp.Select) else None
    if source is None or not isinstance(source.this, exp.Values):
        return False
    return any(
        isinstance(item, exp.Star) and not item.meta.get("start") for item in node.expressions
    )


def _is_qualified(call: exp.Anonymous) -> bool:
    parent = call.parent
    return isinstance(parent, exp.Dot) or (isinstance(parent, exp.Table) and bool(parent.db))


def _is_listed(node: exp.Expr, dialect: str) -> bool:
    if isinstance(node, exp.Dot):
        # To PostgreSQL, `(1).pg_sleep` is a call.
        return isinstance(node.this, exp.Identifier) and isinstance(node.expression, exp.Anonymous)
    if isinstance(node, exp.Lateral | exp.Unnest) and dialect == "sqlite":
        return False  # To SQLite these words are the names of tables.
    if isinstance(node, exp.Lateral):
        return isinstance(node.this, exp.Subquery | exp.Anonymous | exp.Unnest | exp.Dot)
    if isinstance(node, exp.Table):
        parts = node.parts or [node]
        return all(isinstance(part, exp.Identifier | exp.Anonymous) for part in parts)
    if isinstance(node, exp.Parameter):
        return dialect != "mysql"
    if isinstance(node, exp.CTE):
        return isinstance(node.args["alias"].this, exp.Identifier)
    return isinstance(node, _LISTED) and not isinstance(node, _UNLISTED)


def _described(table: exp.Table, dialect: str) -> str | None:
    """The `orders` of SQLite's `pragma_table_info('orders')`."""
    call = table.this
    if dialect != "sqlite" or table.db or not isinstance(call, exp.Anonymous):
        return None
    is_pragma = call.name.lower() in (f"pragma_{name}" for name in TABLE_PRAGMAS)
    if is_pragma and len(call.expressions) == 1 and call.expressions[0].is_string:
        return fold(call.expressions[0].name, dialect)
    return None


def _table(table: exp.Table, ctes: frozenset[str], dialect: str) -> list[Name]:
    name = tuple(_folded(part, dialect) for part in table.parts)
    if table.arg_key == "indexed" or isinstance(table.parent, exp.Lock):
        return []  # An index, or something that FROM has already named.
    if isinstance(table.this, exp.Anonymous):
        # SQLite reads `FROM log('a')` as a virtual table, though `log` is also a function.
        is_table = dialect == "sqlite" and name[-1] not in ROW_SOURCES
        return [name] if is_table else []
    # What a statement writes to is a real table, even if a CTE has the same name.
    is_source = isinstance(table.parent, exp.From | exp.Join) and len(name) == 1
    return [] if is_source and name[0] in ctes else [name]


def _folded(part: exp.Expr, dialect: str) -> str:
    return fold(part.name, dialect, quoted=bool(part.args.get("quoted")))


def _keywords(tokens: list[Token], dialect: str) -> Counter[TokenType | None]:
    """How many of each statement the text holds, and of anything else that may name a table."""
    counts: Counter[TokenType | None] = Counter()
    for at, token in enumerate(tokens):
        kind = token.token_type
        before = tokens[at - 1].text.upper() if at else ""
        if kind == TokenType.UPDATE and before in ("FOR", "DO", "KEY"):
            continue
        # SQLite reads `x IN name` from the table of that name.
        in_table = (
            dialect == "sqlite" and kind == TokenType.IN and not _opens_bracket(tokens, at + 1)
        )
        if in_table or kind == TokenType.TABLE or kind in _KEYWORD_OF.values():
            counts[kind] += 1
    return counts


def _opens_bracket(tokens: list[Token], at: int) -> bool:
    return at < len(tokens) and tokens[at].token_type == TokenType.L_PAREN


def _calls(tokens: list[Token], declared: set[int | None], dialect: str) -> Iterator[Name]:
    """Every name before a bracket, as spelt: the tree renames some functions."""
    for at, token in enumerate(tokens):
        if not _opens_bracket(tokens, at + 1) or token.start in declared:
            continue
        quoted = token.token_type == TokenType.IDENTIFIER
        if not quoted and not re.match(r"[\w$]|[^\x00-\x7f]", token.text):
            continue
        name = [token]
        while at >= 2 and tokens[at - 1].token_type == TokenType.DOT:
            at -= 2
            name.insert(0, tokens[at])
        # One token may be several keywords, as ORDER BY is.
        if quoted or len(name) > 1 or token.text.split()[-1].lower() not in SYNTAX:
            yield tuple(
                fold(
                    part.text, dialect, quoted=part.token_type == TokenType.IDENTIFIER, table=False
                )
                for part in name
            )


def _calls_as_columns(tree: exp.Expr) -> Iterator[Name]:
    """After `FROM abs(9) n`, PostgreSQL reads `n.pg_sleep` as `pg_sleep(n)`."""
    columns: dict[str, set[str]] = {}
    for source in tree.find_all(exp.Table, exp.Lateral, exp.Unnest):
        call = source if isinstance(source, exp.Unnest) else source.this
        call = call.expression if isinstance(call, exp.Dot) else call
        if isinstance(call, exp.Func):
            alias = source.args.get("alias")
            own_name = call.name if isinstance(call, exp.Anonymous) else call.key
            label = (source.alias or own_name).lower()
            named = {_folded(column, "postgres") for column in alias.columns} if alias else set()
            columns[label] = columns.get(label, named) & named
    for column in tree.find_all(exp.Column):
        known = columns.get(column.table.lower())
        name = _folded(column.this, "postgres")
        if known is not None and name not in known | {"*", "key", "value", "ordinality"}:
            yield (name,)
