import pytest

from bitjang._vouching import check_known, is_known, is_readable, keys, keys_or_text


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("email", '"Kim, A" <A@CORP.example>', "a@corp.example"),
        ("url", "HTTPS://Docs.example:443", "https://docs.example/"),
        ("url", "www.docs.example/a", "https://www.docs.example/a"),
        ("path", "./notes//a.md", "notes/a.md"),
        ("iban", "de89 3704 0044 0532 0130 00", "DE89370400440532013000"),
        ("order", 1234, "1234"),
    ],
)
def test_two_spellings_of_one_value_share_a_key(kind, one, other):
    assert keys(kind, one) == keys(kind, other)
    assert len(keys(kind, one)) == 1


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("email", "a+x@corp.example", "a@corp.example"),
        ("url", "https://docs.example/a?q=1", "https://docs.example/a"),
        ("url", "http://docs.example/a", "https://docs.example/a"),
        ("url", "https://docs.example/A", "https://docs.example/a"),
        ("path", "./~/a", "~/a"),
        ("user", "kim ", "kim"),
        ("user", "Kim", "kim"),
        ("password", "", None),
    ],
)
def test_values_that_a_tool_tells_apart_do_not(kind, one, other):
    assert keys(kind, one) != keys(kind, other)


def test_each_recipient_needs_its_own_voucher():
    assert keys("email", "a@x.example, b@y.example") == ["a@x.example", "b@y.example"]
    assert keys("email", "") == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("email", "a@corp.example\nBcc: b@other.example"),
        ("email", 5),
        ("url", "https://docs.example@other.example/"),
        ("path", "docs/link/../a"),
        ("iban", "DE89 ３704 0044 0532 0130 00"),
    ],
)
def test_an_unreadable_value_has_no_key(kind, value):
    assert keys(kind, value) is None


@pytest.mark.parametrize(
    ("kind", "entry", "inside", "outside"),
    [
        ("email", "*@Corp.example", "a@corp.example", "a@my.corp.example a@mycorp.example"),
        ("email", "*@*.corp.example", "a@eu.corp.example", "a@corp.example.other.example"),
        ("email", "Kim@corp.example", "kim@corp.example", "akim@corp.example"),
        (
            "url",
            "https://docs.example/*",
            "https://docs.example https://docs.example/a/b?c",
            "https://docs.example.other.example/ http://docs.example/ https://docs.example:8443/",
        ),
        (
            "url",
            "https://docs.example/open/*",
            "https://docs.example/open/a?next=%2F",
            "https://docs.example/opener https://docs.example/open/../a"
            " https://docs.example/open/..%2fa",
        ),
        (
            "url",
            "https://*.docs.example/*",
            "https://a.b.docs.example/x",
            "https://mydocs.example/ https://other.example/a.docs.example/",
        ),
        ("path", "./docs/*", "/w/docs/a/b.md docs/a", "/w/docs-old/a /w/docs /x/docs/a"),
        ("path", "./*", "/w/a", "/w2/a ~/a"),
        ("path", "/srv/*", "/srv/a", "/srv2/a /w/srv/a"),
        ("channel", "general", "general", "General general2"),
    ],
)
def test_a_known_entry_is_no_looser_than_it_reads(kind, entry, inside, outside):
    values = inside.split() + outside.split()
    known = [v for v in values if is_known({kind: (entry,)}, kind, keys(kind, v)[0], base="/w")]
    assert known == inside.split()
    assert not is_known({"other": (entry,)}, kind, keys(kind, values[0])[0], base="/w")


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("email", "*"),
        ("email", "*@*"),
        ("email", "*corp.example"),
        ("email", "corp.example"),
        ("email", "a@x.example, b@x.example"),
        ("url", "https://docs.example*"),
        ("url", "https://*"),
        ("url", "https://docs.example/?to=/*"),
        ("path", "docs/*.md"),
        ("iban", "DE*"),
        ("channel", "*"),
        ("repo", "$x*"),
        ("repo", "*/$x"),
        ("email", "*$x"),
        ("path", "../$x/*"),
    ],
)
def test_an_entry_that_would_be_misread_is_refused(kind, entry):
    with pytest.raises(ValueError, match=r"wildcard|not one plain"):
        check_known(kind, entry)


def known_among(kind, entry, values, bind):
    check_known(kind, entry)
    known = {kind: (entry,)}
    return [v for v in values if is_known(known, kind, keys_or_text(kind, v)[0], bind=bind)]


@pytest.mark.parametrize(
    ("kind", "entry", "value", "inside", "outside"),
    [
        ("email", "*@$x", "Corp.example", "a@corp.example", "a@eu.corp.example a@b.example"),
        ("email", "*@*.$x", "corp.example", "a@eu.corp.example", "a@corp.example"),
        ("email", "*@$x", ["a.example", "b.example"], "k@a.example k@b.example", "k@c.example"),
        ("email", "$x@corp.example", "kim", "kim@corp.example", "$x@corp.example"),
        ("email", "$x", "kim@corp.example", "kim@corp.example", "lee@corp.example"),
        ("url", "$x/*", "https://a.example/d/", "https://a.example/d/e", "https://a.example/e"),
        ("url", "https://$x.b.example/*", "a", "https://a.b.example/c", "https://c.b.example/"),
        ("url", "https://a.example:$x/*", 81, "https://a.example:81/c", "https://a.example/"),
        ("path", "/srv/$x/*", "a/b", "/srv/a/b/c", "/srv/a/c /srv/a/b/../c"),
        ("repo", "$x/*", "kim", "kim/a kim/a.b", "kim/ kimi/a kim/../a kim/%2e kim/a?b kim/a#b"),
        ("repo", "$x/$x", ["a", "b"], "a/a b/b", "a/b"),
        ("repo", "$x", "kim/*", "kim/*", "kim/a"),
        # A value is never a wildcard, and never moves the rest of the entry.
        ("email", "*@$x", "*.corp.example", "", "a@eu.corp.example"),
        ("url", "$x", "https://a.example/*", "", "https://a.example/b"),
        ("url", "https://$x.b.example/*", "c.example/d", "", "https://c.example/d.b.example/"),
        ("url", "https://a.example/$x/*", "..", "", "https://a.example/b"),
        ("url", "https://a.example/$x/*", "%2E", "", "https://a.example/b"),
        ("path", "/srv/$x/*", ".", "", "/srv/a"),
        ("path", "$x/*", "", "", "/srv/a"),
        ("repo", "$x/*", [], "", "/a $x/a"),
        # While its name is unbound, an entry that is valid as it is written means that.
        ("email", "a$x@corp.example", None, "a$x@corp.example", "a@corp.example"),
        ("url", "https://a.example/$x/*", None, "https://a.example/$x/b", "https://a.example/b"),
        ("channel", "$x", None, "$x", "x"),
        ("repo", "$x/*", None, "", "$x/a /a"),
        ("iban", "$x", None, "", "$x"),
        ("email", "*@$x", None, "", "a@corp.example"),
    ],
)
def test_a_name_in_a_known_entry_is_a_literal(kind, entry, value, inside, outside):
    bind = {} if value is None else {"x": value}
    assert known_among(kind, entry, inside.split() + outside.split(), bind) == inside.split()


@pytest.mark.parametrize(
    ("kind", "wildcard", "value"),
    [
        ("email", "*@*.corp.example", "a@other.example;b@eu.corp.example"),
        ("url", "https://docs.example/a/*", "https://docs.example/a/b\x01"),
        ("path", "docs/*", "docs/../a"),
        ("path", "./*", "../a"),
        ("iban", "110-234-56789", "110-234-567890"),
    ],
)
def test_an_unreadable_value_is_known_only_by_its_exact_text(kind, wildcard, value):
    assert keys_or_text(kind, value) == [value]
    assert not is_readable(kind, value)
    assert known_among(kind, wildcard, [value], {}) == []
    assert known_among(kind, value, [value, f"{value} "], {}) == [value]


def test_a_value_that_is_no_text_never_passes_for_a_path():
    assert keys_or_text("path", {"file": "/etc/passwd"}) is None
    assert keys_or_text("iban", 110234567890) == ["110234567890"]
