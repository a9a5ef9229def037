import hashlib
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.trails import HEAD

from bitjang._audit import Subject
from bitjang._audit.masking import MASK, Masker

SECRET = "Zq7!xv9Rk2"
# Put together here, so that no scanner takes this file for a leak.
TAIL = "Ab3dEf6hIj9lMn2pQr5tUv8x"
TOKENS = [
    *(prefix + TAIL for prefix in ("sk-", "sk-ant-api03-", "ghp_", "xoxb-", "sk_live_", "AIza")),
    "AKIA" + "Q" * 16,
    f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
]


def stored(args, fields=None, head=HEAD, **options):
    return json.loads(b"{%b}" % Subject(head, args, **options).members(fields or {})[:-1])


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "db_password",
        "newPassword",
        "PASSWORD",
        "password2",
        "password_confirmation",
        "passphrase",
        "api_key",
        "apiKey",
        "X-API-Key",
        "token",
        "access_token",
        "authToken",
        "github_token",
        "client_secret",
        "secret",
        "Authorization",
        "aws_secret_access_key",
        "private_key",
        "credentials",
        "Cookie",
        "smtp_pass",
        "pin",
        "otp",
        "비밀번호",
        "パスワード",
        "Passwort",
        "API_KEY_PROD",
        "MAPS_KEY",
        "password_for_db",
    ],
)
def test_a_secret_name_is_masked_at_any_depth(name):
    record = stored({name: SECRET, "deep": {"rows": [{name: [SECRET]}]}, "other": "fine"})
    assert record["args"] == {
        name: "[masked]",
        "deep": {"rows": [{name: "[masked]"}]},
        "other": "fine",
    }
    assert record["altered"] == [name, "deep"]


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens",
        "tokens",
        "token_count",
        "author",
        "authority",
        "keyword",
        "key",
        "sort_key",
        "idempotency_key",
        "page_token",
        "nextPageToken",
        "next_token",
        "NextToken",
        "continuation_token",
        "passenger",
        "bypass",
        "secretary",
        "secret_name",
        "public_key",
        "session_id",
        "shipping",
        "tokenizer",
        "code",
        "first_pass",
        "SORT_KEY",
        "reason_for_token_change",
    ],
)
def test_an_ordinary_name_is_kept(name):
    record = stored({name: "plain value"})
    assert record["args"] == {name: "plain value"}
    assert "altered" not in record


@pytest.mark.parametrize(
    "text",
    [
        "/srv/task-runner-configuration-files/risk-assessment-for-the-quarter.md",
        "https://docs.example:8443/a?q=token&page_token=abcdefghijklmnop&to=kim@corp.example",
        "ssh://git@git.example/a.git at 3f786850e387550fdab836ed7e6dc881de23001b",
        "The bearer instrument; reset your password. Time: 10:30, max_tokens=100",
        "def login(password: str, token=None): token = get_token()",
        "docker run -u 1000:1000 --password-stdin",
        "def f(token: Token, password: Optional[str]):\n  self.token = token\n  g(api_key=api_key)",
        "SELECT 1 FROM users WHERE token = ? AND password = $1",
        "secret = secrets.token_hex(16)\ntoken: ${{ secrets.DEPLOY }}",
        "hf_hub_download_and_cache, npm_config_registry_url, pypi-publish-workflow.yml",
        "The password is wrong. Sort key: date. mkdir -p out && mysql -p shop",
        "postgresql://db.example:5432/shop?user=kim@corp.example <name>Kim</name>",
        "김철수에게 비밀번호 변경 안내를 보내 주세요",
    ],
)
def test_ordinary_text_is_kept(text):
    record = stored({"text": text}, {"error": text})
    assert (record["args"]["text"], record["error"], record.get("altered")) == (text, text, None)


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("frame", ["{}", "key {} here", "키는{}입니다", "a%20{}", r"line\n{}"])
def test_a_token_is_masked_by_its_shape(token, frame):
    assert stored({"text": frame.format(token)})["args"]["text"] == frame.format("[masked]")
    assert stored({}, {"error": frame.format(token)})["error"] == frame.format("[masked]")


@pytest.mark.parametrize(
    "frame",
    [
        "postgresql://app:%s@db.example/shop",
        "redis://:%s@cache.example",
        "https://a.example/x?q=1&api_key=%s&page=2",
        "https://a.example/x?X-Amz-Signature=%s",
        "https://a.example/#access_token=%s",
        '{"user": "kim", "password": "%s"}',
        "{'secret': '%s'} was refused",
        r'"{\"password\":\"%s\"}"',
        "Server=db;Password=%s;Port=5",
        "export DB_PASSWORD=%s && run",
        "password: %s\nuser: kim",
        "curl -H 'Authorization: Basic %s' x",
        "curl -u kim:%s x",
        "mysql --password %s shop",
        "sent Bearer %s upstream",
        "mysql -u root -p%s shop",
        "sshpass -p %s ssh host",
        "curl -ukim:%s x",
        "CREATE USER kim WITH PASSWORD '%s'",
        "app:%s@tcp(db:3306)/shop",
        "<login><password>%s</password></login>",
        "Your API key: %s",
        "**Password:** %s",
        "**Password**: %s",
        "密码：%s",
        "password: str = '%s'",
        "password: |\n  %s",
        "My password is %s.",
        "비밀번호는 %s입니다",
        "-----BEGIN RSA PRIVATE KEY-----%s-----END RSA PRIVATE KEY-----",
        '{"credentials": {"id": "%s"}}',
    ],
)
def test_a_secret_is_masked_by_its_place_in_a_text(frame):
    record = stored({"text": frame % TAIL, "copy": TAIL})
    assert record["args"]["copy"] == "[masked]"
    assert record["altered"] == ["text", "copy"]
    text = record["args"]["text"]
    assert text == frame % "[masked]" or ("credentials" in frame and TAIL not in text)


@pytest.mark.parametrize(
    "value",
    [
        [{"name": "Authorization", "value": SECRET}],
        {"name": "api_key", "value": SECRET},
        [["Authorization", SECRET]],
        [["x-api-key", SECRET]],
        {"Key": "DB_PASSWORD", "Value": SECRET},
        {"selector": "#password", "text": SECRET},
        f"postgresql://app:a/{SECRET}@db.example/shop",
        f"postgresql://app:12#{SECRET}@db.example/shop",
        ["mysql", "--password", SECRET],
        f"amqp://app:{SECRET}@{SECRET}@mq.example",
    ],
)
def test_a_secret_beside_its_name_is_masked(value):
    assert SECRET not in json.dumps(stored({"with": value}))


@pytest.mark.parametrize("secret", [SECRET, "p'a\"s\\s\nw0", "열려라 참깨", "Ab1 &/é", TAIL * 9])
@pytest.mark.parametrize(
    "spell",
    [str, repr, json.dumps, quote, str.lower, lambda s: repr(repr(s)), lambda s: repr(s.encode())],
)
def test_a_masked_value_is_masked_wherever_else_the_call_holds_it(secret, spell):
    text = f"<{spell(secret)}>"
    record = stored(
        {"phrase": secret, "note": text},
        {"reason": text, "error": text, "observed": [text]},
        bind={"copy": text},
        secret_args=frozenset({"phrase"}),
    )
    copies = [record["args"]["note"], record["bind"]["copy"], record["reason"], record["error"]]
    assert {copy.strip("<>'\"b\\") for copy in [*copies, *record["observed"]]} == {"[masked]"}
    assert record["altered"] == ["phrase", "note", "$copy"]


@pytest.mark.parametrize(
    "echo", [TAIL[:12], f"{TAIL[:4]}...{TAIL[-4:]}", f"{TAIL[:6]}…", TAIL[5:15]]
)
def test_a_shortened_secret_is_masked(echo):
    assert stored({"token": TAIL}, {"error": f"bad: {echo}"})["error"] == "bad: [masked]"


def test_a_short_secret_leaves_other_words_and_the_outcome_alone():
    record = stored({"pin": 4821, "pw": "ok", "n": 4821}, {"status": "ok", "error": "ok book 4821"})
    assert (record["status"], record["error"]) == ("ok", "[masked] book [masked]")
    assert set(record["args"].values()) == {"[masked]"}


def test_a_secret_in_bind_or_first_seen_in_an_error_is_masked_in_the_arguments():
    assert stored({"a": SECRET}, bind={"api_key": SECRET})["args"] == {"a": "[masked]"}
    record = stored({"a": SECRET}, {"error": f"refused password={SECRET}"})
    assert (record["args"], record["altered"]) == ({"a": "[masked]"}, ["a"])


def test_arguments_that_never_parsed_are_masked_too():
    assert SECRET not in json.dumps(stored('{"password": "' + SECRET))
    record = stored('{phrase "' + SECRET, secret_args=frozenset({"phrase"}))
    assert (record["args"], record["altered"]) == ("[masked]", ["*"])


def test_the_callers_values_are_not_changed():
    args = {"auth": {"token": SECRET}, "rows": [{"password": SECRET}]}
    stored(args)
    assert args == {"auth": {"token": SECRET}, "rows": [{"password": SECRET}]}


def test_a_large_argument_is_its_head_size_and_digest():
    text = "한" * 3_000
    record = stored({"body": text, "fits": "x" * 8_000, "rows": list(range(5_000))})
    digest = hashlib.sha256(text.encode()).hexdigest()
    assert record["args"]["body"] == {"head": text[:1_000], "bytes": 9_000, "sha256": digest}
    assert record["args"]["rows"]["head"].startswith("[0,1,2")
    assert record["altered"] == ["body", "rows"]


def test_masking_comes_before_the_cut_and_the_digest():
    def cut(token):
        return stored({"body": f"{'x ' * 495}{token} {'y ' * 9_000}"})["args"]["body"]

    assert cut(TOKENS[0]) == cut(TOKENS[2])
    assert cut(TOKENS[0])["head"].endswith("[masked] y")


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "password=",
        "password='",
        "eyJ",
        "://a:",
        "sk-",
        "\\",
        "--",
        'token:\\"\\',
        "Bearer ",
        ".",
    ],
)
def test_repetitive_text_is_stored_small(unit):
    # A search that is not linear would run into the suite's timeout here.
    record = stored(
        {"text": unit * (150_000 // len(unit)), "password": "hunter2"},
        {"error": unit * (150_000 // len(unit))},
    )
    assert len(json.dumps(record)) < 30_000


def test_what_json_cannot_hold_is_described_and_listed():
    loop = []
    loop += [loop, loop]
    args = {
        "nan": float("nan"),
        "big": 10**30,
        "lone": "\ud800",
        "set": {1},
        "ok": [1.5],
        "loop": loop,
    }
    record = stored(args)
    assert record["altered"] == ["nan", "big", "lone", "set", "loop"]
    assert (record["args"]["big"], record["args"]["lone"]) == (str(10**30), "\\ud800")


def test_a_flood_of_arguments_and_a_huge_tool_name_are_bounded():
    head = {**HEAD, "effect": None, "tool": f"{TOKENS[0]} " + "t" * 10**5, "call_id": ["\0"] * 999}
    record = stored({f"k{n}": n for n in range(30_000)}, head=head)
    assert record["altered"] == ["*"]
    assert record["tool"].startswith("[masked] ttt")
    assert len(json.dumps(record)) < 3_000


anything = st.recursive(
    st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters(), max_size=20),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(
            st.sampled_from(["token", "a", "value", "name", 1, None, "\ud800"]), inner
        )
    ),
    max_leaves=10,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(anything, anything)
def test_any_value_gives_a_record_that_is_faithful_or_says_that_it_is_not(args, other):
    record = stored(
        args, {"error": other}, {**HEAD, "effect": None, "tool": other, "call_id": other}
    )
    assert record.get("altered") or record["args"] == args


def test_too_many_secrets_to_search_for_hide_every_text():
    secret = "".join(f"{n:07}" for n in range(40_000))
    record = stored({"secret": secret, "copy": secret[150_000:150_020], "n": 1})
    assert record["args"] == {"secret": "[masked]", "copy": "[masked]", "n": 1}


@pytest.mark.parametrize("secret", ["Zq7wXv9KpL2mRt5Y", "correcthorse"])
@pytest.mark.parametrize("key", ["{}_token", "password_{}", "{}_password"])
def test_a_secret_is_hidden_inside_a_key_that_looks_like_a_secrets_name(secret, key):
    args = stored({"password": secret, "token": "password1", "x": {key.format(secret): 1}})["args"]
    assert secret not in json.dumps(args)
    assert args["password"] == "[masked]"


@pytest.mark.parametrize(
    "frame",
    [
        "FROM a\nENV API_TOKEN %s\nRUN b",
        "set -gx API_TOKEN '%s'",
        "aws configure set aws_secret_access_key %s",
        "gh secret set DEPLOY_TOKEN --body %s",
        '#define API_KEY "%s"',
        "env:\n  - name: DB_PASSWORD\n    value: %s\n  - name: PORT\n    value: 5432",
        '- value: "%s"\n  name: DB_PASSWORD',
        "env: [{name: DB_PASSWORD, value: %s}]",
        'sent {"name": "DB_PASSWORD", "value": "%s"}',
        '<add key="ApiKey" value="%s"/>',
        "<name>db.password</name>\n<value>%s</value>",
        'variable "db_password" {\n  default = "%s"\n}',
        "put-parameter --name /app/db_password --value %s",
        "define('DB_PASSWORD', '%s');",
        "machine a.example login kim password %s",
        "port 6379\nrequirepass %s\n",
        "kind: Secret\ndata:\n  url: %s\n---\nkind: ConfigMap\ndata:\n  url: b",
        "API_TOKEN ?= %s",
        'const token: string = "%s"',
        "docker login -u kim -p %s",
    ],
)
def test_a_secret_is_masked_wherever_a_setting_names_it(frame):
    assert stored({"text": frame % TAIL})["args"]["text"] == frame % "[masked]"


@pytest.mark.parametrize(
    "text",
    [
        "ENV API_TOKEN $API_TOKEN\nENV PORT 8080",
        "- name: PORT\n  value: 80\n- name: DB_PASSWORD\n  valueFrom: {}",
        "Please set password rules.\npassword reset\ntoken expired",
    ],
)
def test_a_setting_without_a_secret_is_kept(text):
    assert stored({"text": text})["args"]["text"] == text


@pytest.mark.parametrize("unit", ["name: key ", "key\n ", "- value: key,", " \n", "|", "ENV key "])
def test_repetitive_settings_are_searched_in_linear_time(unit):
    assert stored({"text": "key " + unit * (150_000 // len(unit))})["altered"] == ["text"]


def test_a_plain_argument_is_masked_only_for_a_shape_or_for_a_known_secret():
    args = {"note": "from_token=ETH", "from_token": "ETH", "query": "WHERE token = 'BTC'"}
    args |= {"to_token": TOKENS[0], "password": SECRET, "more": {"token": "SOL", "a": SECRET}}
    error = "no pool for from_token: ETH in WHERE token = 'BTC'"
    masker = Masker(frozenset(), frozenset({"from_token", "to_token", "query", "more"}))
    masker.learn(args)
    masker.learn(error)
    masked = {"to_token": MASK, "password": MASK, "more": {"token": "SOL", "a": MASK}}
    assert (masker.hide(args), masker.hide(error)) == (args | masked, error)
