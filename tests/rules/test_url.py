import random

import pytest
from support.rules import (
    URL_HOSTS,
    URL_PIECES,
    URL_SAMPLES,
    check,
    client_targets,
    in_url_policy,
    mutate,
    passes,
    refusal,
)

from bitjang._base.rule import Mistyped
from bitjang._rules.hosts import check_pattern, host_allowed
from bitjang._rules.url import UrlRule, normalise

DOCS = UrlRule(hosts=["*.docs.example"])


@pytest.mark.parametrize(
    ("value", "normal"),
    [
        ("https://API.docs.example/x", "https://api.docs.example/x"),
        (" HTTPS://a.b.docs.example:443\n", "https://a.b.docs.example/"),
        ("https://a.docs.example./x/../y z?to=a@b#c", "https://a.docs.example/y%20z?to=a@b#c"),
        ("https://한국.docs.example/글", "https://xn--3e0b707e.docs.example/%EA%B8%80"),
    ],
)
def test_the_tool_receives_the_normal_form(value, normal):
    assert check(DOCS, value) == normalise(value) == normalise(normal) == normal


@pytest.mark.parametrize(
    ("value", "message", "remedy"),
    [
        ("https://mydocs.example", "'mydocs.example' is not", "add 'mydocs.example' to `hosts`"),
        ("https://docs.example", "these are: *.docs.example", "add 'docs.example'"),
        ("https://a.docs.example:80", "'a.docs.example:80'", "add 'a.docs.example:80'"),
        ("http://a.docs.example", "the scheme 'http'", "add 'http' to `schemes`"),
        ("https://a.docs.example@evil.example", "user name or password", "no setting"),
        ("https://a.docs.example\\@evil.example", "ambiguous", "no setting"),
        ("https:a.docs.example", "ambiguous", "no setting"),
        ("https://a.docs.example/\r\nHost: x", "control character", "no setting"),
        ("https://evil.example;.docs.example", "not a URL", "no setting"),
        ("a.docs.example/x", "with a scheme and a host", "no setting"),
        ("file:///etc/passwd", "with a scheme and a host", "no setting"),
    ],
)
def test_a_refusal_says_why_and_what_would_allow_it(value, message, remedy):
    violation = refusal(DOCS, value)
    assert message in violation.message and remedy in violation.remedy


def test_a_password_is_not_repeated_in_the_refusal():
    assert "hunter2" not in refusal(DOCS, "https://kim:hunter2@a.docs.example").message


def test_a_url_is_a_string_of_bounded_length():
    assert "too long" in refusal(DOCS, "https://a.docs.example/" + "a" * 70_000).message
    with pytest.raises(Mistyped):
        check(DOCS, 5)


def test_numeric_hosts_are_read_as_browsers_read_them():
    local = UrlRule(hosts=["127.0.0.1:8080", "[0::1]:80"], schemes=["HTTP"])
    assert check(local, "http://0x7f.1:8080") == "http://127.0.0.1:8080/"
    assert check(local, "http://[::1]") == "http://[::1]/"
    assert "'127.0.0.1'" in refusal(local, "http://2130706433").message


def test_other_schemes_have_their_hosts_checked_too():
    buckets = UrlRule(hosts=["reports"], schemes=["s3"])
    assert check(buckets, "s3://Reports/a") == "s3://reports/a"
    assert not passes(buckets, "s3://reports:1/a") and not passes(UrlRule(), "https://a.example")


def test_a_bound_host_is_literal():
    rule = UrlRule(hosts=["a.example", "$site"])
    assert rule.hosts({"site": ["B.example:8", "*.example", "x/y"]}) == ["a.example", "b.example:8"]
    assert passes(rule, "https://b.example", bind={"site": "b.example"})
    assert "bind $site" in refusal(rule, "https://b.example").remedy


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("https://a.example", "without a scheme"),
        ("*", "only wildcard"),
        ("a*.example", "only wildcard"),
        (".example", "only wildcard"),
        ("*.0.0.1", "IP address"),
        ("a.example:0", "a port"),
        ("::1", "IPv6"),
        ("a b", "not a host"),
        ("", "not a host"),
        ("$tenant.example", "whole entry"),
    ],
)
def test_a_pattern_that_could_never_match_is_refused_at_load(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        UrlRule(hosts=[pattern])


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("A.docs.example.", 443, True),
        ("a.docs.example", 80, True),
        ("a.docs.example", 22, False),
        ("docs.example", 443, False),
        ("127.0.0.1", 8080, True),
        ("127.0.0.1", 80, False),
        ("0x7f.1", 8080, False),
        ("::1", 443, True),
        ("[0::1]", 443, True),
        ("evil.example/.docs.example", 443, False),
        ("evil.example\0.docs.example", 443, False),
        ("a%2edocs.example", 443, False),
        ("a.docs。example", 443, False),
    ],
)
def test_the_proxy_admits_only_listed_hosts_plainly_spelt(host, port, allowed):
    assert host_allowed(map(check_pattern, URL_HOSTS), host, port) is allowed


def test_every_client_goes_to_the_host_that_was_checked():
    rng = random.Random(1)
    rule = UrlRule(hosts=URL_HOSTS, schemes=["http", "https"])
    values = {mutate(rng, URL_SAMPLES, URL_PIECES) for _ in range(2500)}
    admitted = [check(rule, value) for value in values if passes(rule, value)]
    assert 300 < len(admitted) < len(values) - 300
    for url in admitted:
        (target,) = client_targets(url)
        assert in_url_policy(*target), url
