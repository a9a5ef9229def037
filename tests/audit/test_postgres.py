from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support.postgres import any_postgres_url, postgres_server, postgres_url  # noqa: F401
from support.trails import HEAD, add, cli, fill, forked, succeeded

from bitjang._audit import Subject, open_trail, postgres, read
from bitjang._audit.verify import verify
from bitjang._base.errors import Unavailable


@pytest.fixture
def url(any_postgres_url):  # noqa: F811
    return any_postgres_url


@pytest.fixture
def trail(url):
    trail = open_trail(url)
    yield trail
    trail.close()


def calls(url, **options):
    return [record["call"] for record in read([url], **options)]


def execute(url, sql):
    with pytest.importorskip("psycopg").connect(url, autocommit=True) as connection:
        connection.execute(sql)


def test_each_process_has_a_chain_that_its_threads_share(url, trail, monkeypatch):
    monkeypatch.setattr(postgres, "_PAGE", 70)
    add(trail, -1)

    def work(base):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: add(trail, n, durable=True), range(base, base + 100)))

    children = [forked(work, base) for base in (100, 200)]
    work(0)
    assert all(map(succeeded, children))
    assert sorted(calls(url)) == list(range(-1, 300))
    assert "301 records intact, in 3 chains" in cli("audit", "verify", url).stdout


def test_any_text_is_stored_and_shown(url, trail):
    trail.write(Subject({**HEAD, "tool": "a\0"}, {"text": "\0한글%s?"}), "intent", {})
    assert next(read([url]))["args"] == {"text": "\0한글%s?"}
    assert "한글" in cli("audit", "show", url).stdout


def test_a_window_of_time_is_read_with_progress(url, trail):
    add(trail, 0)
    middle, progress = datetime.now(UTC), []
    add(trail, 1)
    assert calls(url, until=middle) == [0]
    assert calls(url, since=middle, progress=lambda *pair: progress.append(pair)) == [1]
    assert progress[-1][0] == 1


@pytest.mark.parametrize("any_postgres_url", ["postgres"], indirect=True)
def test_a_crashed_server_fails_writes_and_leaves_no_gap(url, trail, request):
    server = request.getfixturevalue("postgres_server")
    add(trail, 0)
    server.stop("immediate")
    for number, keep in ((1, True), (2, False), (3, True)):
        with pytest.raises(Unavailable, match=r"audit postgresql://127\.0\.0\.1") as error:
            add(trail, number, keep=keep)
        assert server.password not in str(error.value)
    server.start()
    add(trail, 4)
    assert calls(url) == [0, 1, 3, 4]
    assert verify([url]).records == 4


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize("failure", [Unavailable, KeyboardInterrupt])
def test_an_ambiguous_commit_is_stored_once(url, trail, monkeypatch, committed, failure):
    query = trail._database.query

    def lose_the_answer(*args):
        if committed:
            query(*args)
        raise failure("the connection was lost")

    add(trail, 0)
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(trail._database, "query", lose_the_answer)
        add(trail, 1, keep=True)
    add(trail, 2)
    assert (calls(url), verify([url]).records) == ([0, 1, 2], 3)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UPDATE {} SET line = overlay(line PLACING 'R' FROM 54) WHERE seq = 2", "2 was changed"),
        ("UPDATE {} SET time = '2001' WHERE seq = 2", "record 2 was changed or moved"),
        ("DELETE FROM {} WHERE seq = 1", "record 1 was removed"),
        ("DELETE FROM {} WHERE seq = 3", "record 3 was removed from the end"),
        ("DELETE FROM {} WHERE writer = (SELECT min(writer) FROM {})", "1 to 3 were removed"),
    ],
)
def test_verify_names_what_was_done_to_the_table(url, sql, message):
    fill(url, range(3))
    fill(url, range(3))
    value = cli("audit", "checkpoint", url).stdout
    assert cli("audit", "verify", url, "--checkpoint", value).exit_code == 0
    execute(url, sql.replace("{}", postgres.TABLE))
    result = cli("audit", "verify", url, "--checkpoint", value)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_writer_needs_no_right_to_read_or_change_the_table(request):
    url = request.getfixturevalue("postgres_url")
    fill(url, [0])
    role = f"writer_{url.rpartition('/')[2]}"
    execute(
        url,
        f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; GRANT INSERT ON {postgres.TABLE} TO {role};"
        f"GRANT SELECT ON bitjang_schema TO {role}",
    )
    fill(f"postgresql://{role}:pw@{url.partition('@')[2]}", [1])
    assert calls(url) == [0, 1]
