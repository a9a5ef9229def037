"""`audit export`, on real files, pipes and servers."""

import gzip
import json
import os
import select
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.postgres import any_postgres_url, postgres_server, postgres_url  # noqa: F401
from support.trails import HEAD, add, cli, fill, forked, succeeded

from bitjang._audit import Subject, chain, export_files, open_trail

TRAIL = Path("audit.jsonl")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["file", "postgres"])
def trail(request):
    return str(TRAIL) if request.param == "file" else request.getfixturevalue("postgres_url")


def calls(text):
    return [record["call"] for record in map(json.loads, text.splitlines()) if "call" in record]


def exported(trail=TRAIL, *options, warning=""):
    result = cli("audit", "export", trail, "--cursor", "cursor", *options)
    assert result.exit_code == bool(warning), result.stderr
    assert warning in result.stderr
    return calls(result.stdout)


def compress(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
    Path(path).unlink()


def append(data):
    with TRAIL.open("ab") as file:
        file.write(data)


@contextmanager
def exporting(trail, *options):
    command = [sys.executable, "-m", "bitjang", "audit", "export", trail, "--cursor", "cursor"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, *options], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def next_line(stream):
    assert select.select([stream], [], [], 60)[0]
    return stream.readline()


def next_calls(process, count):
    found = []
    while len(found) < count:
        line = next_line(process.stdout)
        assert line, process.stderr.read()
        found += calls(line)
    return found


def test_without_a_cursor_the_output_is_the_stored_lines():
    fill(TRAIL, range(30), rotate_at=2_000)
    Path("copy.jsonl").write_bytes(cli("audit", "export", TRAIL).stdout_bytes)
    assert calls(Path("copy.jsonl").read_text()) == list(range(30))
    assert cli("audit", "verify", "copy.jsonl").stdout == cli("audit", "verify", TRAIL).stdout


def test_each_export_goes_on_from_the_last(trail):
    fill(trail, range(3))
    assert exported(trail) == [0, 1, 2]
    assert exported(trail) == []
    fill(trail, range(3, 5))
    assert exported(trail) == [3, 4]


def test_the_place_is_kept_through_rotation_and_compression():
    fill(TRAIL, range(3))
    assert exported() == [0, 1, 2]
    fill(TRAIL, range(3, 30), rotate_at=2_000)
    for path in Path().glob("audit.jsonl.*"):
        compress(path)
    TRAIL.rename("audit.jsonl.1")
    fill(TRAIL, [30])
    # The compression of this one has only begun.
    Path("audit.jsonl.1.gz").write_bytes(gzip.compress(Path("audit.jsonl.1").read_bytes())[:200])
    assert exported() == list(range(3, 31))
    compress("audit.jsonl.1")
    assert exported() == []


def test_nothing_is_lost_or_repeated_while_writers_rotate():
    fill(TRAIL, [-1])
    writers = [forked(fill, TRAIL, range(base, base + 400), 20_000) for base in (0, 400)]
    seen = [call for _ in range(30) for call in exported()]
    assert all(map(succeeded, writers))
    assert sorted(seen + exported()) == list(range(-1, 800))


def test_half_a_line_waits_for_its_end_and_a_torn_one_is_left_out():
    fill(TRAIL, range(3))
    whole = TRAIL.read_bytes()
    TRAIL.write_bytes(whole[:-50])
    assert exported() == [0, 1]
    append(whole[-50:-1])
    assert exported() == [2]
    fill(TRAIL, [3])
    append(whole[:70])
    assert exported() == [3]
    fill(TRAIL, [4])
    assert chain.TORN in TRAIL.read_bytes()
    assert exported() == [4]


def test_records_that_replace_a_lost_tail_are_exported():
    fill(TRAIL, range(4))
    assert exported() == [0, 1, 2, 3]
    TRAIL.write_bytes(b"".join(TRAIL.read_bytes().splitlines(True)[:2]))
    fill(TRAIL, range(4, 8))
    assert exported(warning="was cut or changed") == [0, 1, 4, 5, 6, 7]
    TRAIL.unlink()
    fill(TRAIL, [8])
    assert exported() == [8]


def test_damage_is_reported_and_the_rest_is_exported():
    fill(TRAIL, [0])
    assert exported() == [0]
    fill(TRAIL, [1, 2])
    TRAIL.rename("audit.jsonl.1")
    fill(TRAIL, [3])
    Path("audit.jsonl.1").unlink()
    assert exported(warning="records 2 to 3 were removed before") == [3]
    append(b"not a record\n")
    fill(TRAIL, [4])
    assert exported(warning="no record was left out") == [4]
    Path("audit.jsonl.2.gz").write_bytes(b"not gzip")
    assert exported(warning="audit.jsonl.2.gz cannot be read") == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a pipe holds")
def test_what_a_closed_pipe_still_held_is_exported_again(trail):
    fill(trail, range(20))
    with exporting(trail) as process:
        assert next_calls(process, 2) == [0, 1]
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (1, b"")
    assert exported(trail) == list(range(20))


def test_a_follower_that_is_killed_loses_nothing(trail):
    fill(trail, [0])
    with exporting(trail, "--follow") as process:
        assert next_calls(process, 1) == [0]
        fill(trail, range(1, 20), rotate_at=2_000)
        assert next_calls(process, 19) == list(range(1, 20))
        assert exported(trail, warning="another export is using") == []
        fill(trail, range(20, 30))
        assert next_calls(process, 1) == [20]
    again = exported(trail)
    assert set(range(21, 30)) <= set(again)
    assert 0 not in again


def test_a_follower_outlasts_the_server_and_ends_with_its_reader(postgres_server):  # noqa: F811
    url = postgres_server.create_database()
    fill(url, [0])
    with exporting(url, "--follow") as process:
        assert next_calls(process, 1) == [0]
        postgres_server.stop()
        assert b"trying again" in next_line(process.stderr)
        postgres_server.start()
        fill(url, [1])
        assert next_calls(process, 1) == [1]
        process.stdout.close()
        assert process.wait(60) == 1


def insert(connection, writer, seqs, time="2020-01-01T00:00:00.000000Z"):
    line = """convert_to('{"event":"result","call":' || seq || '}', 'UTF8')"""
    connection.execute(
        f"INSERT INTO bitjang_audit SELECT {writer}, seq, %s, {line} FROM unnest(%s::int[]) seq",
        (time, list(seqs)),
    )


def drained(source):
    return calls(b"\n".join(line.strip() for batch in source.batches() for line in batch))


def test_a_commit_that_lands_after_later_ones_is_exported(any_postgres_url, monkeypatch):  # noqa: F811
    url, psycopg = any_postgres_url, pytest.importorskip("psycopg")
    from bitjang._audit import export_postgres

    monkeypatch.setattr(export_postgres, "_WRITERS", 2)
    monkeypatch.setattr(export_postgres, "_ROWS", 3)
    fill(url, [0])
    with psycopg.connect(url) as slow, closing(export_postgres.NewRows(url, {})) as follower:
        insert(slow, "'~slow'", [100, 101])
        for base in (1, 5, 9):
            fill(url, range(base, base + 4))
        assert sorted(exported(url)) == sorted(drained(follower)) == list(range(13))
        slow.commit()
        assert exported(url) == [100, 101]
        assert [call for _ in range(3) for call in drained(follower)] == [100, 101]
        slow.execute("DELETE FROM bitjang_audit WHERE writer = '~slow'")
        slow.commit()
    fill(url, [13])
    assert exported(url) == [13]
    assert "~slow" not in Path("cursor").read_text()


def test_following_a_table_reads_about_what_is_new(postgres_url, monkeypatch):  # noqa: F811
    psycopg = pytest.importorskip("psycopg")
    from bitjang._audit import export_postgres

    def rows_read(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        own *= plan["Actual Loops"] * ("Relation Name" in plan)
        return own + sum(map(rows_read, plan.get("Plans", ())))

    fill(postgres_url, [0])
    with (
        psycopg.connect(postgres_url, autocommit=True) as connection,
        closing(export_postgres.NewRows(postgres_url, {})) as follower,
    ):
        insert(connection, "'w' || mod(seq, 2000)", range(1, 20_000))
        connection.execute("ANALYZE bitjang_audit")
        assert len(drained(follower)) == 20_000
        query, read = follower._database.query, []

        def measured(sql, params):
            [([plan],)] = query(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", params)
            read.append(rows_read(plan["Plan"]))
            return query(sql, params)

        monkeypatch.setattr(follower._database, "query", measured)
        fill(postgres_url, [-1, -2])
        assert drained(follower) == [-1, -2]
    assert 0 < sum(read) < 1_000


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="it counts bytes in /proc")
def test_following_files_reads_about_what_is_new():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    fill(TRAIL, range(24_000), rotate_at=5_000_000)
    compress(next(Path().glob("audit.jsonl.*")))
    follower = export_files.NewLines(str(TRAIL), {}, pytest.fail)
    assert len(drained(follower)) == 24_000
    before = bytes_read()
    assert drained(follower) == []
    assert bytes_read() - before < 1_000
    fill(TRAIL, [-1])
    restarted = export_files.NewLines(str(TRAIL), follower.position(), pytest.fail)
    for source in (follower, restarted):
        before = bytes_read()
        assert drained(source) == [-1]
        # Since Python 3.12, gzip reads 128 KB at a time.
        assert bytes_read() - before < 800_000 < TRAIL.stat().st_size / 3


def test_where_selects_by_labels_that_the_trail_has(trail):
    with closing(open_trail(trail)) as writer:
        add(writer, 0)
        for call, tenant in enumerate(["acme", "other"], 1):
            head = {**HEAD, "run": tenant, "call": call, "labels": {"tenant": tenant}}
            writer.write(Subject(head, {"labels": {"tenat": "acme"}}), "result", {})
    for command in ("export", "show"):
        result = cli("audit", command, trail, "--where", "tenat=acme")
        assert (result.exit_code, result.stdout) == (2, "")
        assert "no record of the trail has the label tenat" in result.stderr
    shown = cli("audit", "show", trail, "--where", "tenant=acme").stdout
    assert (shown.count("run "), "tenant=acme" in shown) == (1, True)
    assert "no records with tenant=x" in cli("audit", "show", trail, "--where", "tenant=x").stdout
    assert exported(trail, "--where", "tenant=acme") == [1]
    assert exported(trail, warning="is for another --where") == []


@pytest.mark.parametrize(
    "text",
    [
        "version: 1",
        "[]",
        '{"bitjang_cursor":1,"kind":"file","where":{},"position":{"files":3}}',
        '{"bitjang_cursor":1,"kind":"file","where":{},"position":{"seq":18446744073709551616}}',
        '{"bitjang_cursor":1,"kind":"file","where":{},"position":{"files":{"a":[-1,"",0,0]}}}',
    ],
)
def test_a_file_that_is_no_cursor_is_left_alone(text):
    fill(TRAIL, [0])
    Path("cursor").write_text(text)
    assert exported(warning="is not a cursor") == []
    assert Path("cursor").read_text() == text


def test_a_cursor_that_cannot_be_kept_stops_the_export_before_any_output():
    fill(TRAIL, [0])
    result = cli("audit", "export", TRAIL, "--cursor", "no/such/folder")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "cannot be used: No such file" in result.stderr
