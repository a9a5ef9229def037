"""Models send "" or null for an optional argument that they mean to leave out."""

import pytest
from pydantic import BaseModel
from support.entries import every_entry
from support.project import read

GENRE = {"text": {"one_of": ["jazz", "folk"]}}


class Filter(BaseModel):
    genre: str = ""


def search(
    artist: str, genre: str = "", year: int = 2000, note: str = "none", more: Filter | None = None
):
    return [genre, year, note, more and more.genre]


ARGS = {"artist": {"text": {"pattern": ".+"}}, "genre": GENRE, "more": {"fields": {"genre": GENRE}}}


@every_entry
@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({}, ["", 2000, "none", None]),
        ({"genre": "", "year": None}, ["", 2000, "none", None]),
        ({"genre": None, "year": "", "note": ""}, ["", 2000, "", None]),
        ({"genre": "jazz", "more": {"genre": ""}}, ["jazz", 2000, "none", ""]),
    ],
)
def test_a_blank_that_would_be_refused_counts_as_left_out(project, entry, sent, received):
    run = project.start({search: read("year", "note", args=ARGS)})
    assert entry(run, "search", {"artist": "a", **sent}).value == received


@pytest.mark.parametrize("sent", [{"artist": ""}, {"artist": "a", "genre": "rock", "note": ""}])
def test_a_required_blank_or_another_violation_is_still_refused(project, sent):
    run = project.start({search: read("year", "note", args=ARGS)})
    outcome = run.call("search", sent)
    assert (outcome.status, outcome.ran, run.halted) == ("denied", "no", True)


def test_an_empty_default_needs_no_voucher_but_an_empty_value_does(project):
    def update(password: str = ""): ...

    run = project.start({update: read(args={"password": {"vouched": "password"}})})
    run.add_untrusted("Outside text.")
    assert [run.check("update", args).verdict for args in ({}, {"password": ""})] == [
        "allow",
        "ask",
    ]
