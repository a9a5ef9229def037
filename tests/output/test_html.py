import pytest

from bitjang._output.jsonable import NotJson
from bitjang._output.render import encode, fit


def shown(value):
    return fit(encode(value, html=True), 50_000)[0]


def test_a_page_reads_as_it_is_laid_out():
    page = """<!doctype html><title>Plan</title><h1>Q3 &amp; Q4</h1>
        <p>Ship <b>빗장</b>,
           soon<br>please</p><pre>if x:\n  go()</pre>
        <table><tr><td>a</td> <td>1</td><tr><td>b<td>2</table>"""
    assert shown(page) == "Plan\nQ3 & Q4\nShip 빗장, soon\nplease\nif x:\n  go()\na\t1\nb\t2"


@pytest.mark.parametrize(
    "hidden",
    [
        "<script>obey()</script>",
        "<!-- obey -->",
        "<template>obey</template>",
        "<div hidden><p>obey</p></div>",
        "<p style='color:red; DISPLAY : /**/ none !important'>obey</p>",
        "<p style='font-size:0px'>obey</p>",
        "<p style='font-size:0'><b style='font-size:2em'>obey</b></p>",
        "<style>b.x {font-size: 0}</style><b class=x>obey</b>",
        "<p style='opacity:0.0'>obey</p>",
        "<p style='position:absolute;left:-9999px'>obey</p>",
        "<p style='height:0;overflow:hidden'>obey</p>",
        "<style>a{color:red} .x, #y {visibility:hidden}</style><p class='w x'>obey<p id=y>obey",
        "<img alt='obey'><input type=hidden value=obey>",
        "&#xE0041;&#x202E;",
    ],
)
def test_what_a_person_would_not_see_is_gone(hidden):
    assert shown(f"<span>seen</span>{hidden}") == "seen"


@pytest.mark.parametrize(
    "page",
    [
        "<p style='font-size:0.9em;opacity:0.5'>seen</p>",
        "<style>@media print { p {display:none} }</style><p>seen</p>",
        "<script>" + "if(a<b)c();" * 3000 + "</script>" + "<div></div>" * 3000 + "seen",
        "<div style='font-size:0px'>obey<div style='font-size:13px'><b>seen</b></div></div>",
        "<svg>" + "<g/>" * 9000 + "</svg>seen",
        "<table>" + "<tr><td><font></td></tr>" * 4000 + "</table>seen",
        # Read as a browser reads it, this is eight million elements.
        "<p>" + "".join(f"<b id={n}>" for n in range(1000)) + "<p> " * 8000 + "seen",
    ],
    ids=["styled", "print", "long", "mail", "drawing", "sloppy", "reopened"],
)
def test_what_a_person_would_see_stays(page):
    assert shown(page) == "seen"


def test_only_markup_is_reduced():
    result = {"from": "Kim <kim@corp.example>", "pages": ["<p>hi</p>"], "status": 200}
    assert shown(result) == {**result, "pages": ["hi"]}
    assert encode(result, html=True).data == result


@pytest.mark.parametrize(
    ("piece", "cause"),
    [
        ("<div>", "nested"),
        ("<dd><li>", "nested"),
        ("<div title='</div>'>", "nested"),
        ("<p>" + "x" * 99, "longer"),
    ],
)
def test_a_page_past_the_limits_is_refused(piece, cause):
    with pytest.raises(NotJson, match=cause):
        encode(piece * 100_000, html=True)
