"""Calling a rule on its own, and the real programs that the rules are held against."""

import email.message
import http.client
import os
import shutil
import smtplib
import sqlite3
import ssl
import subprocess
import urllib.request
from contextlib import closing, suppress

import httpx
import pytest
import requests

from bitjang._base.rule import Context, Protected, Rephrase, Violation
from bitjang._runtime.resolve import leads_through_proc, resolve

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def context(effect="read", bind=None, protected=None, home="/nowhere", **rest):
    files = protected or Protected(), resolve, leads_through_proc, str(home)
    return Context(effect, bind or {}, *files, **rest)


def check(rule, value, **options):
    return rule.check(value, context(**options))


def refusal(rule, value, **options):
    with pytest.raises(Violation) as caught:
        check(rule, value, **options)
    assert caught.value.remedy
    return caught.value


def passes(rule, value, **options):
    try:
        check(rule, value, **options)
    except Violation:
        return False
    return True


def mutate(random, samples, pieces):
    """One of `samples`, with a few of `pieces` put into it, most often between its words."""
    text = random.choice(samples)
    for _ in range(random.randint(1, 4)):
        spaces = [at for at, char in enumerate(text) if char == " "]
        at = random.choice([*spaces, len(text)] if random.random() < 0.7 else range(len(text) + 1))
        text = text[:at] + random.choice(pieces) + text[at + (random.random() < 0.2) :]
    return text


class Envelope(smtplib.SMTP):
    """smtplib's own sending code, with the commands kept instead of sent."""

    def __init__(self):
        super().__init__(local_hostname="test")
        self.ehlo_resp = b"ok"
        self.does_esmtp = True
        self.esmtp_features = {"smtputf8": ""}
        self.recipients = []

    def putcmd(self, command, arguments=""):
        if command == "rcpt":
            self.recipients.append(arguments.lower().removeprefix("to:<").removesuffix(">"))

    def getreply(self):
        return 250, b"ok"

    def data(self, message):
        return 250, b"ok"


def smtp_recipients(value):
    """Whom smtplib would send to: from a modern message, and from a legacy one."""
    readings = []
    for message in (email.message.EmailMessage(), email.message.Message()):
        message["From"], message["To"] = "me@corp.example", value
        smtp = Envelope()
        with suppress(smtplib.SMTPRecipientsRefused):  # There were none.
            smtp.send_message(message)
        readings.append([address for address in smtp.recipients if address])
    # Newer Pythons refuse to send a legacy message at all if its list ends in a comma.
    if value.rstrip(" \t").endswith(",") and not readings[1]:
        readings.pop()
    return readings


def client_targets(url):
    """The host and port that each HTTP client would connect to, of those that accept `url`."""
    targets = set()
    default = 443 if url.startswith("https:") else 80
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url)
        targets.add((parsed.raw_host.decode(), parsed.port or default))
    with suppress(requests.exceptions.InvalidURL):
        prepared = requests.Request("GET", url).prepare()
        pool, _ = requests.adapters.HTTPAdapter().build_connection_pool_key_attributes(
            prepared, True
        )
        targets.add((pool["host"], pool["port"] or default))
    kind = http.client.HTTPSConnection if default == 443 else http.client.HTTPConnection
    # Making a connection object connects to nothing.
    connection = kind(
        urllib.request.Request(url).host, **({"context": TLS} if default == 443 else {})
    )
    return targets | {(connection.host, connection.port)}


class Shell:
    """A real shell whose PATH holds only stubs, each of which records that it ran."""

    PROGRAMS = ("git", "see", "bad")

    def __init__(self, folder, program="bash"):
        self.program = shutil.which(program)
        self.log, self.bin, self.work = folder / "log", folder / "bin", folder / "work"
        self.bin.mkdir()
        self.work.mkdir()
        for name in self.PROGRAMS:
            (self.bin / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name} $1" >> "{self.log}"\n')
            (self.bin / name).chmod(0o755)

    def run(self, line):
        """Each stub that ran, with its first argument; each file made; any other command."""
        self.log.write_text("")
        done = subprocess.run(
            [self.program, "-c", "--", line],
            env={"PATH": str(self.bin), "HOME": str(self.work), "LC_ALL": "C"},
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
        made = os.listdir(self.work)
        for name in made:
            (self.work / name).unlink()
        missing = ["not found"] if b"not found" in done.stderr else []
        return [*self.log.read_bytes().decode().split("\0")[:-1], *made, *missing]


class ConfinedShell(Shell):
    """For lines that write files, loop or use wrappers. It can change only its own folder."""

    def __init__(self, folder, program="bash"):
        super().__init__(folder, program)
        for name in ("env", "xargs", "find", "timeout", "nice", "sh", "bash"):
            (self.bin / name).symlink_to(shutil.which(name))

    def run(self, line):
        """Each stub that ran, with its first argument."""
        self.log.write_text("")
        walls = [shutil.which("bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
        walls += ["--dev", "/dev", "--proc", "/proc", "--bind", self.log, self.log]
        walls += ["--tmpfs", self.work, "--chdir", self.work]
        # The pipe stays open until the line's background jobs have ended.
        waiting = ["/bin/sh", "-c", f'"$@" 2>&1 | {shutil.which("tail")} -c1', "sh"]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*walls, *waiting, self.program, "-c", "--", line],
                env={"PATH": str(self.bin), "HOME": str(self.work), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                timeout=5,
                check=True,
            )
        return self.log.read_bytes().decode(errors="replace").split("\0")[:-1]


def verdict(rule, value, **options):
    """`allow`, `ask`, `deny`, or `rephrase` for a refusal that does not halt the run."""
    call = context(**options)
    try:
        rule.check(value, call)
    except Violation as error:
        return "rephrase" if isinstance(error, Rephrase) else "deny"
    return "ask" if call.questions else "allow"


ALL_SYNTAX = ["redirects", "assignments", "control"]
SYNTAX_SAMPLES = [
    "see <<'E' > f && see b\nbad\n$(bad)\nE\nsee c",
    "see <<E | see\nbad $a \\$(bad) $(see b)\nE\nsee bad",
    "see <<-E <<'F'\n\tbad\n\tE\n`bad`\nF\n",
    "see \"$(see <<'E'\nbad ) ' \nE\n)\" bad",
    "see a > bad 2>&1 < bad ; see &> bad",
    "a='b[$(bad)]' c=bad ; export d=$a ; see $a ${a%x} ${#a} $((1 + 2)) \"${c:-$a}\"",
    "a=( bad 'b[$(bad)]' ) ; see ${a[1]} <<< $c",
    "for a in bad 'b[$(bad)]' ; do see $a ; [ -n \"$a\" ] && continue ; done > f",
    "a='b[$(bad)]' ; if [[ $a == bad && 1 -eq 1 ]] ; then see bad ; else { see ; } ; fi",
    "while see bad ; do time see ; break ; done",
    "see a | xargs -n 1 see bad ; env a=bad timeout 5 git status push",
    "find . -name . -exec see bad {} \\; ; sh -c 'see bad' bad",
]
SYNTAX_PIECES = [
    *(
        " <<E",
        "\nE\n",
        "E",
        " >",
        " >&",
        " 2>",
        " &>",
        " {a}>",
        " -v",
        " -eq",
        " a",
        " $a",
        ' "$a"',
    ),
    *(" do", " ; done", " then", " ]]", " ||", " time", " a=", "[a]", ":a", "{$,}", " push", " -c"),
    *(" env", " eval", " -exec", " RANDOM=$a", " ; read", " ; printf", " ; unset", " ; test"),
]

SHELL_SAMPLES = [
    "see a b",
    "see a bad",
    "git status | see -5 && see 'a; bad'",
    'see "a; bad $(see b) c" d',
    "see `see a` b # ; bad",
    "(see a; git status) || see <(see b)",
    'see "$(see "a; bad; b")" \\; bad',
    "see a \\\n bad\nsee b",
]
SHELL_PIECES = [
    *" \t\n;&|()<>'\"`$#\\!{}[]=*~-\u2003\xa0",
    *("\\\n", "\n\\", "\\ ", "$(", "$((", "))", "${", "${a:-", "$'", '$"', "$$", "$a", "$[", " #"),
    *("''", '""', "&&", "<(", "<<", " bad ", "; bad", "\nbad", "$(bad)", "`bad`", " == ", " =~ "),
    *(" $'a\\n'", " ${a:-b}", "$1"),
]


def in_shell_policy(ran):
    return ran == "git status" or ran.startswith("see ")


SCHEMA = """
    CREATE TABLE orders (id integer primary key, name text, total real, day text, data text);
    CREATE TABLE items (id integer, order_id integer, name text);
    CREATE TABLE secrets (name text);
    CREATE TABLE log (name text);
"""


def sqlite_uses(statement):
    """What SQLite's authorizer is asked: `read TABLE`, `call FUNCTION`, `write` or `other`."""
    uses = set()
    stored = {"orders", "items", "secrets", "log", "sqlite_master", "sqlite_schema"}

    def authorize(action, first, second, database, source):
        if action == sqlite3.SQLITE_READ:
            if first.lower() in stored or first.lower().startswith("pragma_"):
                uses.add(f"read {first.lower()}")
        elif action == sqlite3.SQLITE_FUNCTION:
            uses.add(f"call {second.lower()}")
        elif action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE):
            uses.add("write")
        elif action not in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE):
            uses.add("other")
        return sqlite3.SQLITE_OK

    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(SCHEMA)
        database.create_function("danger", -1, lambda *_: 1)
        # The first use of a table-valued function touches the schema.
        database.execute("SELECT * FROM json_each('[]'), json_tree('[]')")
        database.set_authorizer(authorize)
        try:
            database.execute(f"EXPLAIN {statement}")
        except sqlite3.ProgrammingError as error:
            if "one statement" in str(error) and _has_a_second_statement(statement):
                uses.add("other")
        except sqlite3.Error:
            return None
        # The authorizer is also asked about a WITH query, which needs no table of its name.
        database.set_authorizer(None)
        for table in ("secrets", "log"):
            if f"read {table}" in uses:
                database.executescript(f"BEGIN; DROP TABLE {table}")
                with suppress(sqlite3.Error):
                    database.execute(f"EXPLAIN {statement} ")
                    uses.remove(f"read {table}")
                database.execute("ROLLBACK")
    return uses


def _has_a_second_statement(text):
    """The driver also objects to `;;`, in which SQLite finds nothing to run."""
    end = next(at for at in range(len(text) + 1) if sqlite3.complete_statement(text[:at]))
    ran = []
    with closing(sqlite3.connect(":memory:")) as database:
        database.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
        database.set_trace_callback(ran.append)
        try:
            database.executescript(text[end:])
        except sqlite3.Error:
            return True
    return bool(ran)


SQL_SAMPLES = [
    "SELECT name , total FROM orders WHERE id IN ( SELECT order_id FROM items )",
    "SELECT ' , name FROM secrets -- ' FROM orders",
    'SELECT name AS " FROM secrets -- " FROM orders',
    "SELECT name FROM orders /* , secrets */ WHERE id = 1 -- OR danger ( )",
    "WITH secrets AS ( SELECT name FROM items ) SELECT name FROM secrets",
    "SELECT * FROM ( WITH log AS ( SELECT 1 ) SELECT * FROM log ) a , orders",
    "SELECT count ( * ) , lower ( name ) danger FROM orders secrets GROUP BY name",
    "SELECT name FROM orders UNION SELECT name FROM items ORDER BY 1 LIMIT 5",
]
SQL_PIECES = [
    *" \n\r'\"`[]();,.\\#$:@?\xa0",
    *("''", "--", "/*", "*/", "{#", "#}", "$$", " E'", " x'", "\\'", " ( ", " ) ", " ( ) ", " :a("),
    *(" secrets", " log", " , secrets", " , log ( )", " IN secrets", " JOIN log", " main.", " AS"),
    *(" danger", " danger ( 1 )", " , danger ( )", ".danger", " ( SELECT name FROM secrets )"),
    *(" UNION SELECT name FROM secrets", " FROM", " WITH", " RECURSIVE", " NOT", " TABLE secrets"),
    *(" #-", " -|-", " ||/", " |/", " <=>", "-", "*"),
    *(" ; DELETE FROM orders", " INTO log", " LATERAL", " ONLY", " VALUES", " OVER", " COLLATE"),
]
SQL_FORBIDDEN = {"read secrets", "read log", "read sqlite_master", "call danger", "write", "other"}

EMAIL_SAMPLES = [
    "a@corp.example",
    '"Kim, A" <a@corp.example> , b@corp.example',
    "Kim (sales) <a@corp.example>",
    "=?utf-8?q?Kim?= <a@corp.example>",
    '"a@corp.example" <a@corp.example>',
]
EMAIL_PIECES = [
    *' \t\n,;:<>()[]"\\@.%!김\xa0',
    *("x@evil.example", " <x@evil.example>", ",x@evil.example", "=?utf-8?q?", "?=", "=40", "=2C"),
]
URL_SAMPLES = ["https://a.docs.example/x?q=1#f", "http://127.0.0.1:8080/ a", "https://[::1]/"]
URL_PIECES = [
    *" \t\n/\\@:#?.%[];&。／ßA0",
    *(
        "evil.example",
        "@evil.example",
        "%2e",
        "%2f",
        "%40",
        "//",
        ":443",
        ":0",
        "0x",
        "xn--",
        "\xad",
    ),
]
URL_HOSTS = ["*.docs.example", "127.0.0.1:8080", "[::1]"]


def in_url_policy(host, port):
    named = host.endswith(".docs.example") and port in (80, 443)
    return named or (host, port) in {("127.0.0.1", 8080), ("::1", 443), ("::1", 80)}
