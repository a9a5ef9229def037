import pytest

from bitjang._vouching import links


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://x.example/a?b=1.", "https://x.example/a?b=1"),
        ("See www.x.example/a, then", "https://www.x.example/a"),
        ("Go to x.example!", "https://x.example/"),
        ("Go to x.ninja or x.Co", "https://x.ninja/ https://x.co/"),
        ("Go to 163.cn", "https://163.cn/"),
        ("Go to payroll.site.sh", "https://payroll.site.sh/"),
        ("Go to a.site.Today", "https://a.site.today/"),
        ("Go to пример.рф", "https://xn--e1afmkfd.xn--p1ai/"),
        ("여기 한글.kr/a에서 보세요", "https://xn--bj0bj06e.kr/a"),
        ("Go to x.한국/a", "https://x.xn--3e0b707e/a"),
        ("Go to x.zip/a", "https://x.zip/a"),
        ("Go to 10.0.0.1/a", "https://10.0.0.1/a"),
        ("Go to data.collector.bot", "https://data.collector.bot/"),
        ("Go to a.co.ck or b.com.np", "https://a.co.ck/ https://b.com.np/"),
        ("Go to 203.0.113.7.", "https://203.0.113.7/"),
        ("Go to 203.0.113.7:81", "https://203.0.113.7:81/"),
        ("Call data.df.info()", "data.df.info()"),
        ("See data.ASP.NET or asp.net/a", "https://data.asp.net/ https://asp.net/a"),
        ("![a](https://x.example/a.png)", "https://x.example/a.png"),
        ("[https://a.example](//x.md)", "https://a.example/ https://x.md/"),
        ("[a](https://a.example/)www.x.example", "https://a.example/ https://www.x.example/"),
        ("<a href='https://x.example/?a=1&amp;b=2'>", "https://x.example/?a=1&b=2"),
        ('<img src="https&#58;//x&#46;md">', "https://x.md/"),
        ("<https://x.example/a|text>", "https://x.example/a"),
        (
            "_https://x.example/a_ and **www.y.example**",
            "https://x.example/a https://www.y.example/",
        ),
        ("링크는https://x.example/a에서 확인", "https://x.example/a"),
        ("done.https://x.md and a@https://y.md", "https://x.md/ https://y.md/"),
        ("seehttps://x.md", "https://x.md/"),
        ("https://a.example)b@x.example", "https://a.example)b@x.example"),
        ("[a](mailto:a@x.example?body=secret)", "mailto:a@x.example?body=secret"),
        ({"blocks": [{"text": "HTTPS://X.example"}]}, "https://x.example/"),
    ],
)
def test_every_link_is_found(text, expected):
    assert links(text) == expected.split()


@pytest.mark.parametrize(
    "text",
    [
        "See report.txt, notes/plan.md, src/app.py:12 and data.tar.gz.",
        "Write to kim.lee+x@mail.corp.example or www@corp.example.",
        "It is 3.5/5, e.g. in v1.2.3 on Node.js/React.It works at 9 a.m. http: yes",
        "See README.ko.md, src/a.test.py, photos.zip, np.pi and user.name.Thanks.",
        "That is done.Today we rest. 끝났다.한국은 찬성.반대/기권 회의록.txt",
        "Call df.info() in ASP.NET or Socket.IO, from Main.java, build 10.0.19041.1",
        "// a comment, and [a file](plan.md)",
    ],
)
def test_files_addresses_and_prose_are_not_links(text):
    assert links(text) == []
