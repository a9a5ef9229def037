import pytest

from bitjang._vouching import in_prompt, in_quotes, keys_or_text, links


def names(prompt, kind, value):
    return in_prompt(prompt, kind, keys_or_text(kind, value)[0], base="/w")


@pytest.mark.parametrize(
    ("prompt", "kind", "value"),
    [
        ("Mail 'Kim@Corp.example'.", "email", "kim@corp.example"),
        ("To **kim@corp.example**, please", "email", "kim@corp.example"),
        ("담당자kim@corp.example에게 보내 줘", "email", "kim@corp.example"),
        ("kim@corp.example과lee@corp.example로", "email", "lee@corp.example"),
        ("请发给kim@corp.example。", "email", "kim@corp.example"),
        ("Read (https://docs.example/a?b=1).", "url", "https://docs.example/a?b=1"),
        ("Read https://docs.example/A_(b), then", "url", "https://docs.example/A_(b)"),
        ("Read www.docs.example!", "url", "https://www.docs.example/"),
        ("Read docs.example", "url", "http://docs.example/"),
        ("https://docs.example/plan에서 읽어", "url", "https://docs.example/plan"),
        ("https://docs.example/위키/빗장을 읽어", "url", "https://docs.example/위키/빗장"),
        ("https://docs.example/aを見てください", "url", "https://docs.example/a"),
        ("Edit notes/plan.md.", "path", "/w/notes/plan.md"),
        ("Edit `./notes/Q3 plan.md`", "path", "/w/notes/Q3 plan.md"),
        ("/w/notes/plan.md를 고쳐", "path", "/w/notes/plan.md"),
        ("회의록.txt에 적어", "path", "/w/회의록.txt"),
        ("Clear build/ now", "path", "/w/build"),
        ("Pay BE68 5390 0754 7034 100 euros", "iban", "BE68539007547034"),
        ("DE89370400440532013000으로 송금", "iban", "DE89 3704 0044 0532 0130 00"),
        ("Tell Bob's team in #general", "user", "Bob"),
        ("Tell Bob's team in #general", "channel", "general"),
        ("김민수님에게 알려 줘", "user", "김민수"),
        ("これを田中さんに送って", "user", "田中"),
        ("Refund ORD-1234를", "order", "ORD-1234"),
        ("שלח ל-kim@corp.example", "email", "kim@corp.example"),
        ("kim@corp.example-re küldd", "email", "kim@corp.example"),
        ("kim@corp.exampleকে পাঠাও", "email", "kim@corp.example"),
        ("Mail it...kim@corp.example...thanks", "email", "kim@corp.example"),
        ("Mail kim.\u200blee@corp.example", "email", "kim.lee@corp.example"),
        ("Lis «https://docs.example/a»", "url", "https://docs.example/a"),
        ("पढ़ो https://docs.example/a।", "url", "https://docs.example/a"),
        ("한글.kr/안내 읽어", "url", "https://한글.kr/안내"),
        ("Paie DE89\u202f3704\u202f0044\u202f0532 0130 00", "iban", "DE89370400440532013000"),
        ("Pay DE89-3704-0044-0532-0130-00", "iban", "DE89370400440532013000"),
        ("Edit **/w/plan.md** and *a.md*.", "path", "/w/plan.md"),
        ("Edit **/w/plan.md** and *a.md*.", "path", "/w/a.md"),
        ("**Edit plan.md**.", "path", "/w/plan.md"),
        ("to=kim@corp.example", "email", "kim@corp.example"),
        ("mail --to='kim@corp.example'", "email", "kim@corp.example"),
        ("to=kim@corp.example&cc=lee@corp.example", "email", "lee@corp.example"),
        ("Mail a=b@corp.example", "email", "a=b@corp.example"),
        ("Mail kim\\_lee@corp.example", "email", "kim_lee@corp.example"),
        ("<mailto:kim@corp.example|Kim>", "email", "kim@corp.example"),
        ("order=ORD-1234&why=late", "order", "ORD-1234"),
        ("Use --out=notes/plan.md", "path", "/w/notes/plan.md"),
        ("<https://a.example/x?a=1&amp;b=2|this>", "url", "https://a.example/x?a=1&b=2"),
        ("&lt;https://a.example/x&gt;", "url", "https://a.example/x"),
        ("Read socket.io", "url", "https://socket.io/"),
        ("110-234-567890으로 송금", "iban", "110-234-567890"),
        ("Read s3://bucket/a.csv.", "url", "s3://bucket/a.csv"),
        ("Mail 'root'", "email", "root"),
        ("Edit ../plan.md", "path", "../plan.md"),
    ],
)
def test_a_prompt_vouches_for_what_it_names(prompt, kind, value):
    assert names(prompt, kind, value)


@pytest.mark.parametrize(
    ("prompt", "kind", "value"),
    [
        ("Mail joakim@corp.example", "email", "kim@corp.example"),
        ("Mail o'brien@corp.example", "email", "brien@corp.example"),
        ("Mail müller@corp.example", "email", "ller@corp.example"),
        ("Mail kim@corp.example.org", "email", "kim@corp.example"),
        ("Mail kim@corp.example", "url", "https://corp.example/"),
        ("Read https://docs.example/a", "url", "https://docs.example/a?secret"),
        ("Read https://docs.example/a/b", "url", "https://docs.example/a"),
        ("Read https://docs.example/?u=https://b.example/", "url", "https://b.example/"),
        ("Read plan.md", "url", "https://plan.md/"),
        ("Edit old/notes/plan.md", "path", "/w/notes/plan.md"),
        ("Edit ../plan.md", "path", "/w/plan.md"),
        ("Edit plan.md.bak", "path", "/w/plan.md"),
        ("Edit notes/.env", "path", "/w/notes"),
        ("Edit notes/plan.md", "path", "/other/notes/plan.md"),
        ("Edit a/w/plan.md", "path", "/w/plan.md"),
        ("Delete /w/logs/*.tmp", "path", "/w/logs"),
        ("Delete logs/**", "path", "/w/logs"),
        ("Delete /w/logs/{a,b}", "path", "/w/logs"),
        ("Delete /w/app*", "path", "/w/app"),
        ("Delete *.env", "path", "/w/.env"),
        ("Delete *plan.md", "path", "/w/plan.md"),
        ("Delete ${OLD}/w/plan.md", "path", "/w/plan.md"),
        ("Delete data/x(1).csv", "path", "/w/data/x"),
        ("Mail kim.\u200blee@corp.example", "email", "lee@corp.example"),
        ("Mail rene\u0301e@corp.example", "email", "e@corp.example"),
        ("Tidy my notes", "path", "/w/notes"),
        ("Either / or.", "path", "/"),
        ("Pay DE89 3704 0044 0532 0130 00", "iban", "DE89 3704 0044 0532 0130"),
        ("What is on June 13?", "file", 13),
        ("Plans for 2024, Q3", "file", "2024"),
        ("Plans for 2024, Q3", "file", "Q3"),
        ("Write a note", "file", "a"),
        ("Write a note", "password", ""),
        ("Refund ORD-1234-B", "order", "ORD-1234"),
        ("Mail list+kim=corp.example@l.example", "email", "corp.example@l.example"),
        ("Mail SRS0=a=b=kim@corp.example", "email", "kim@corp.example"),
        ("Mail kim\\_lee@corp.example", "email", "_lee@corp.example"),
        ("Edit data/year=2024/a.csv", "path", "/w/2024/a.csv"),
        ("Pay 110-234-567890", "iban", "234-567890"),
        ("Pay DE89 3704 0044 0532 0130 00", "iban", "3704 0044 0532"),
        ("Pay the rent", "iban", "rent"),
        ("Mail everyone.", "email", "everyone"),
        ("Read the metadata", "url", "metadata"),
        ("Edit ../../plan.md", "path", "../plan.md"),
        ("Tell Bobby", "user", "Bob"),
        ("Tell bob.smith", "user", "smith"),
        ("김민수에게 알려 줘", "user", "김민"),
        ("김민수에게 알려 줘", "user", "민수"),
        ("रामू को बताओ", "user", "राम"),
    ],
)
def test_a_prompt_does_not_vouch_for_a_part_or_a_short_id(prompt, kind, value):
    assert not names(prompt, kind, value)


@pytest.mark.parametrize(
    "marks",
    ['""', "''", "``", "“”", "‘’", "„“", "«»", "»«", "「」", "『』", "《》", "【】", ("« ", " »")],
)
def test_only_what_stands_within_quotes_is_quoted(marks):
    a, b = marks
    prompt = f"In the '90s Bob's was {a}it's 1!{b} or {a}$2{b}, and 암호는{a}셋{b}으로 {a}{b}"
    pieces = {prompt[i:j] for j in range(len(prompt) + 1) for i in range(j + 1)}
    assert {piece for piece in pieces if in_quotes(prompt, piece)} == {"it's 1!", "$2", "셋"}


# At this size quadratic work would pass the time limit of a test many times over.
@pytest.mark.parametrize(
    "piece", ["a", "a.", "a@", "a-", "(", "www.a(", "http:)", "에", "a+", "[", "a=", "&a", "'"]
)
def test_a_long_repetitive_text_is_read_once(piece):
    text = "https://x.example/ " + piece * (200_000 // len(piece))
    for kind in ("email", "url", "iban", "path", "name"):
        assert not in_prompt(text, kind, piece * 2000 + "b", base="/w")
    assert not in_quotes(text, "x.example")
    assert links(text)[0] == "https://x.example/"
