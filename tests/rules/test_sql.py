import random
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.postgres import postgres_server, postgres_url  # noqa: F401
from support.rules import (
    SCHEMA,
    SQL_FORBIDDEN,
    SQL_PIECES,
    SQL_SAMPLES,
    check,
    mutate,
    passes,
    refusal,
    sqlite_uses,
)

from bitjang._base.rule import Mistyped
from bitjang._rules.sql import SqlRule
from bitjang._rules.sql_words import SYNTAX


def rule(dialect="sqlite", **keys):
    return SqlRule(dialect=dialect, **{"tables": ["orders", "items"], **keys})


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql", None])
@pytest.mark.parametrize(
    "statement",
    [
        "select * from orders;",
        "SELECT o.name, count(*) AS n FROM orders o LEFT JOIN items i ON (i.order_id = o.id) "
        "WHERE o.total BETWEEN 1 AND 9 AND NOT (o.name LIKE 'a%' OR o.day IS NULL)\r\n"
        "GROUP BY o.name HAVING sum(o.total) > 2 ORDER BY (n) DESC LIMIT 5 OFFSET 1 -- top; five",
        "WITH big(id) AS (SELECT id FROM orders), b AS (SELECT * FROM big) SELECT * FROM b",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 9) SELECT i FROM n",
        "SELECT rank() OVER (PARTITION BY name ORDER BY total ROWS 2 PRECEDING) FROM orders",
        "SELECT CASE WHEN total > 1 THEN 'it''s; DROP' ELSE '김' END /* why */ FROM orders",
        "SELECT CAST(total AS DECIMAL(9, 2)), round(avg(total), 2), coalesce(name, '') FROM orders",
        "SELECT 1 FROM orders WHERE EXISTS (SELECT 1 FROM items) AND id NOT IN (1, -2.5e3)",
        "SELECT DISTINCT replace(name, 'a', 'b') FROM (SELECT name FROM items) t",
        "SELECT count(DISTINCT name), substr(name, 1, 2) FROM orders JOIN items USING (name)",
    ],
    ids=range(10),
)
def test_ordinary_queries_pass_as_typed(dialect, statement):
    assert check(rule(dialect), statement) == statement


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("sqlite", "SELECT strftime('%Y', day), date('now', '-7 day') FROM [Orders] WHERE id = ?"),
        ("sqlite", "SELECT j.value, data ->> '$.a' FROM \"orders\", json_each(data) j"),
        ("sqlite", "SELECT group_concat(name, ', ') || x'00' FROM `items` WHERE name = :name"),
        (
            "sqlite",
            "SELECT name GLOB 'a*', name COLLATE NOCASE LIKE '\\_' ESCAPE '\\' FROM items",
        ),
        ("postgres", "SELECT date_trunc('day', now() - INTERVAL '1 day')::date, $1 FROM Orders"),
        (
            "postgres",
            "SELECT DISTINCT ON (name) extract(year FROM day), data #>> '{a}' FROM orders",
        ),
        ("postgres", "SELECT count(*) FILTER (WHERE id = ANY(ARRAY[1, 2])) FROM orders"),
        ("postgres", "SELECT g.n, E'a\\n', $$b$$ FROM generate_series(1, 3) AS g(n)"),
        (
            "postgres",
            "SELECT * FROM orders o, LATERAL (SELECT 1) x WHERE name ILIKE %s OR name ~ %(p)s",
        ),
        ("postgres", "SELECT string_agg(name, ',' ORDER BY id), position('a' IN name) FROM items"),
        ("postgres", "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total) FROM orders"),
        ("postgres", "SELECT * FROM orders ORDER BY data <=> '[1]', day AT TIME ZONE ('UTC')"),
        ("postgres", "SELECT regr_slope(id, total), (day, day) OVERLAPS (day, day) FROM orders"),
        ("postgres", "SELECT x.a FROM orders, jsonb_to_recordset(data) AS x(a int, b text)"),
        ("postgres", "WITH t(a) AS (VALUES (1), (2)) SELECT * FROM (VALUES (3)) v, t"),
        ("sqlite", "WITH t(a) AS (VALUES (1)) SELECT a FROM t UNION ALL VALUES (2)"),
        ("sqlite", "SELECT bm25(items) FROM items WHERE items MATCH ('a' || '--')"),
        (None, "SELECT strftime('%Y', day), ifnull(id, 0) FROM orders ORDER BY random()"),
        (None, "SELECT date_trunc('day', now()), total::numeric(9, 2) FROM orders WHERE id = $1"),
        (None, "SELECT e.value FROM orders, jsonb_array_elements(data) e"),
        ("mysql", "SELECT date_format(day, '%Y'), if(id, \"a\", 'b') FROM `orders` LIMIT 1, 2"),
        (
            "mysql",
            "SELECT date_sub(now(), INTERVAL 7 DAY), group_concat(name SEPARATOR ',') FROM items",
        ),
    ],
)
def test_each_dialects_own_idioms_pass(dialect, statement):
    assert check(rule(dialect), statement) == statement


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM orders JOIN secrets",
        "SELECT (SELECT name FROM 'secrets')",
        "SELECT 'a' IN secrets",
        "SELECT name FROM orders UNION SELECT sql FROM sqlite_master",
        "SELECT * FROM (WITH secrets AS (SELECT 1) SELECT * FROM secrets), secrets",
        "WITH secrets AS (SELECT 1) SELECT * FROM main.secrets",
        "SELECT date('now', '+1 day', (SELECT name FROM secrets))",
        "SELECT 1 /* /* */ FROM secrets -- */",
        "SELECT :abs(') FROM secrets --')",
        "SELECT '\\' FROM secrets --'",
        'SELECT "danger"(1)',
        "SELECT 1 ORDER BY danger /**/ ()",
        "WITH a AS (SELECT 1) DELETE FROM orders",
        "REPLACE INTO orders (id) VALUES (1)",
        "SELECT 1; DROP TABLE orders",
        "SELECT ';';; SELECT 2",
        "SELECT 1; ; REINDEX",
        "PRAGMA user_version = 1",
        "ATTACH ':memory:' AS other",
    ],
)
def test_what_sqlites_authorizer_would_object_to_is_refused(statement):
    assert sqlite_uses(statement) & SQL_FORBIDDEN
    refusal(rule(), statement)


@pytest.mark.parametrize("ending", [";;", "; -- done\n ;"])
def test_an_empty_statement_after_the_first_is_harmless(ending):
    statement = f"SELECT ';', name FROM orders{ending}"
    assert check(rule(), statement) == statement
    assert sqlite_uses(statement) == {"read orders"}


@pytest.mark.parametrize(
    ("dialect", "statement", "cause"),
    [
        ("postgres", "WITH d AS (DELETE FROM orders RETURNING *) SELECT * FROM d", "DELETE is not"),
        ("postgres", "SELECT * INTO items FROM orders", "into"),
        ("postgres", "SELECT setval('s', 1)", "the function 'setval'"),
        ("postgres", "SELECT other.lower('a')", "the function 'other.lower'"),
        ("postgres", "SELECT * FROM pg_ls_dir('.')", "the function 'pg_ls_dir'"),
        ("postgres", "SELECT (9).pg_sleep", "not allowed"),
        ("postgres", "SELECT n.pg_sleep FROM abs(9) n", "the function 'pg_sleep'"),
        ("postgres", "SELECT int4.pg_sleep FROM orders, LATERAL CAST(9 AS int)", "not allowed"),
        ("postgres", "SELECT n.pg_sleep FROM ROWS FROM (abs(9)) n", "not allowed"),
        ("postgres", "SELECT u.pg_sleep FROM orders, LATERAL unnest(ARRAY[9]) u", "'pg_sleep'"),
        ("postgres", "SELECT * FROM orders FOR UPDATE", "LOCK is not"),
        ("postgres", 'SELECT * FROM "Orders"', "the table 'Orders'"),
        ("postgres", "SELECT * FROM other.orders", "the table 'other.orders'"),
        ("postgres", "WITH secrets AS (SELECT * FROM secrets) SELECT 1", "the table 'secrets'"),
        ("postgres", "SELECT (TABLE secrets)", "cannot be checked"),
        ("postgres", "SELECT E'a'\n'\\' -- ', pg_sleep(9)", "another way"),
        ("postgres", "SELECT 1 OPERATOR(other.+) 2", "'operator'"),
        ("postgres", "WITH a AS (VALUES ((SELECT 1 FROM secrets))) SELECT 1", "'secrets'"),
        (None, "SELECT pg_sleep(9)", "the function 'pg_sleep'"),
        ("mysql", "SELECT 1 /*!, sleep(9) */", "another way"),
        ("mysql", "SELECT 'a\\', sleep(9) -- '", "another way"),
        ("mysql", "SELECT 1 --sleep(9)", "another way"),
        ("mysql", "SELECT @a := 1", "not allowed"),
        ("mysql", "SELECT 1 INTO OUTFILE 'x'", "SELECT 1 INTO"),
        ("sqlite", "SELECT * FROM pragma_table_info('secrets')", "pragma_table_info"),
        ("sqlite", "SELECT load_extension('x')", "the function 'load_extension'"),
        ("sqlite", "SELECT * FROM log('a')", "the table 'log'"),
        ("sqlite", "SELECT FROM WHERE", "cannot be read as sqlite SQL"),
        ("sqlite", " -- nothing", "is not a SELECT"),
        pytest.param("sqlite", "SELECT " + "(" * 500, "nested over", id="nested"),
        pytest.param("sqlite", "SELECT " + "NOT " * 5000 + "1", "cannot be read", id="recursive"),
        pytest.param("sqlite", "SELECT " + "1," * 20_000, "too long", id="long"),
    ],
)
def test_a_refusal_names_its_cause(dialect, statement, cause):
    assert cause in refusal(rule(dialect), statement).message


def test_a_refusal_says_what_would_allow_it():
    violation = refusal(rule(), "SELECT * FROM secrets")
    assert violation.message == "the table 'secrets' is not allowed; these are: orders, items"
    assert violation.remedy == "add 'secrets' to `tables`"
    assert refusal(rule(), "DELETE FROM orders").remedy == "set `read_only: false`"
    assert "`dialect`" in refusal(rule(None), "SELECT data @> '{}' FROM orders").remedy
    assert refusal(rule(None), "SELECT * FROM secrets").remedy == "add 'secrets' to `tables`"


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_writer_may_change_rows_of_listed_tables_and_nothing_else(dialect):
    writer = rule(dialect, read_only=False)
    for statement in (
        "INSERT INTO {}(id, name) VALUES (1, 'a') ON CONFLICT (id) DO UPDATE SET name = 'b'",
        "INSERT INTO {} SELECT * FROM items RETURNING id",
        "UPDATE {} SET total = total + 1 WHERE id = 1",
        "WITH secrets AS (SELECT 1) DELETE FROM {}",
    ):
        assert check(writer, statement.format("orders"))
        assert "'secrets'" in refusal(writer, statement.format("secrets")).message
    assert not passes(writer, "DROP TABLE orders")


def test_a_writer_may_lock_rows_by_their_alias():
    writer = rule("postgres", read_only=False)
    assert passes(writer, "SELECT * FROM orders o FOR UPDATE OF o SKIP LOCKED")
    assert not passes(writer, "SELECT * FROM secrets orders FOR UPDATE OF orders")


def test_another_database_is_told_what_to_do_instead():
    with pytest.raises(ValueError, match="with or without `dialect`: limit the database account"):
        SqlRule(dialect="duckdb")


def test_a_list_replaces_the_default_and_an_empty_one_admits_nothing():
    assert passes(SqlRule(dialect="sqlite"), "SELECT count(*) FROM anything")
    assert not passes(rule(tables=[]), "SELECT * FROM orders")
    own = rule("postgres", functions=["Score", "app.rank"], tables=['app."Big Orders"'])
    assert passes(own, 'SELECT score(1), app.rank() FROM APP."Big Orders"')
    assert not passes(own, "SELECT count(*)")


def test_a_bound_table_is_literal():
    bound = rule(tables=["$table"])
    assert passes(bound, "SELECT * FROM t1", bind={"table": "t1"})
    assert not passes(bound, "SELECT * FROM t1", bind={"table": "*"})
    with pytest.raises(Mistyped):
        check(bound, 5)


@pytest.mark.parametrize("keys", [{"dialect": "tsql"}, {"tables": ["a.*"]}, {"tables": ["t_$id"]}])
def test_keys_that_cannot_be_enforced_are_refused_at_load(keys):
    with pytest.raises(ValueError):
        SqlRule(**keys)


def test_a_missing_extra_shows_at_load():
    code = """
        import sys
        sys.modules["sqlglot"] = None
        from bitjang._rules.sql import SqlRule
        try:
            SqlRule()
        except ImportError:
            print("missing")
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)]) == b"missing\n"


def test_threads_can_share_a_rule():
    shared, statements = rule(), ["SELECT * FROM orders", "SELECT * FROM secrets"] * 100
    with ThreadPoolExecutor(8) as pool:
        verdicts = pool.map(lambda statement: passes(shared, statement), statements)
    assert list(verdicts) == [True, False] * 100


def admitted(dialect, count):
    rng, reader = random.Random(dialect), rule(dialect)
    statements = sorted({mutate(rng, SQL_SAMPLES, SQL_PIECES) for _ in range(count)})
    return [statement for statement in statements if passes(reader, statement)]


def test_sqlite_uses_only_what_is_listed_in_an_admitted_statement():
    uses = {statement: sqlite_uses(statement) for statement in admitted("sqlite", 3000)}
    assert sum(used is not None for used in uses.values()) > 200
    assert [statement for statement, used in uses.items() if used and used & SQL_FORBIDDEN] == []


def test_postgres_uses_only_what_is_listed_in_an_admitted_statement(postgres_url):  # noqa: F811
    def failure(statement):
        try:
            database.execute(statement)
        except psycopg.Error as error:
            return type(error)
        return None

    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(SCHEMA)
        database.execute("""
            CREATE FUNCTION danger(int = 0) RETURNS int LANGUAGE sql AS 'SELECT 1';
            REVOKE ALL ON FUNCTION danger FROM PUBLIC;
            CREATE ROLE rule_reader;
            GRANT SELECT ON orders, items TO rule_reader;
            SET ROLE rule_reader
        """)
        denied = psycopg.errors.InsufficientPrivilege
        assert failure("TABLE secrets") is failure("SELECT n.danger FROM abs(1) n") is denied
        failures = {statement: failure(statement) for statement in admitted("postgres", 3000)}
    assert sum(error is None for error in failures.values()) > 200
    assert [statement for statement, error in failures.items() if error is denied] == []


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1 #-- '\n 2, (SELECT name FROM secrets) --'",
        "SELECT int4range(1, 2) -|-- '\n 2, (SELECT name FROM secrets) --'",
        "SELECT * FROM filter(1)",
    ],
)
def test_what_postgres_would_object_to_is_refused(postgres_url, statement):  # noqa: F811
    with psycopg.connect(postgres_url) as database:
        # Neither the table nor the function exists here, so the error shows what was looked for.
        database.execute("SET search_path = ''")
        with pytest.raises((psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction)):
            database.execute(statement)
    refusal(rule("postgres", functions=["int4range"]), statement)


def test_an_inner_recursive_does_not_turn_a_table_into_a_common_table_expression():
    inner = "(WITH RECURSIVE b AS (SELECT 1) SELECT * FROM secrets)"
    statement = f"WITH secrets AS (SELECT * FROM secrets) {inner}"
    assert "the table 'secrets'" in refusal(rule("mysql"), statement).message


def test_a_function_named_like_a_keyword_is_still_a_function(postgres_url):  # noqa: F811
    shapes = ("SELECT {}(1)", "SELECT * FROM {}(1)", "SELECT * FROM orders, LATERAL {}(1)")
    shapes += ("SELECT 1 WHERE 1 = {}(1)", "SELECT 1 GROUP BY {}(1)", "SELECT {}(1, 2)")
    reader, called = rule("postgres"), []
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute("CREATE TEMP TABLE orders (id int)")
        for statement in (shape.format(word) for word in sorted(SYNTAX) for shape in shapes):
            try:
                database.execute(statement)
            except psycopg.Error as error:
                if isinstance(error, psycopg.errors.UndefinedFunction) and "function" in str(error):
                    called.append(statement)
    assert len(called) > 50
    assert [statement for statement in called if passes(reader, statement)] == []


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("postgres", "EXPLAIN (ANALYZE, FORMAT JSON) SELECT id FROM {}"),
        ("postgres", "-- why slow\nexplain analyze verbose\n(SELECT id FROM {});"),
        ("sqlite", "EXPLAIN QUERY PLAN SELECT id FROM {}"),
        ("sqlite", "PRAGMA table_info({});"),
        ("sqlite", "pragma index_list = '{}'"),
        ("sqlite", "SELECT name FROM pragma_table_info('{}')"),
        ("mysql", "EXPLAIN FORMAT=JSON SELECT id FROM {}"),
        ("mysql", "DESCRIBE `{}`"),
        ("mysql", "SHOW FULL COLUMNS FROM {} LIKE 'a%'"),
        ("mysql", "SHOW CREATE TABLE {}"),
        (None, "EXPLAIN SELECT id FROM {}"),
        (None, 'PRAGMA foreign_key_list("{}")'),
    ],
)
def test_looking_at_a_table_needs_only_that_table(dialect, statement):
    assert passes(rule(dialect), statement.format("orders"))
    assert "the table 'secrets'" in refusal(rule(dialect), statement.format("secrets")).message


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql"])
@pytest.mark.parametrize(
    "statement",
    [
        *("EXPLAIN ANALYZE DELETE FROM orders", "EXPLAIN SELECT 1; DROP TABLE orders"),
        *("EXPLAIN PRAGMA writable_schema = 1", "EXPLAIN ANALYZE CREATE TABLE a AS SELECT 1"),
        *("PRAGMA table_info(orders); VACUUM", "PRAGMA journal_mode(orders)", "SHOW TABLES"),
        *("SHOW COLUMNS FROM orders FROM other", "SHOW COLUMNS FROM orders WHERE sleep(9)"),
    ],
)
def test_looking_is_no_way_to_do_more(dialect, statement):
    refusal(rule(dialect), statement)


def test_more_functions_add_to_the_default():
    more = rule("postgres", more_functions=["similarity"])
    assert passes(more, "SELECT count(*), similarity(name, 'a') FROM orders")
    assert refusal(more, "SELECT pg_sleep(9)").remedy == "add it to `more_functions`"
    with pytest.raises(ValueError, match="keep one"):
        rule(functions=[], more_functions=["a"])
