"""At every entry point, media reaches the provider as media, or the model reads one line."""

import base64
import json
import re

import pytest
from support.frameworks import ENTRY_POINTS, FRAMEWORKS, Served
from support.media import PDF, PNG, WAV
from support.project import read, write

from bitjang import Media

IMAGE, REPORT, SOUND = (base64.b64encode(each).decode() for each in (PNG, PDF, WAV))
URL = f"data:image/png;base64,{IMAGE}"
ADMITTED = {"media": ["image/*", "audio/*", "application/pdf"]}
# Media takes the same way under a sync and an async driver.
SERVED = [
    (name, api)
    for name, entry_point in ENTRY_POINTS.items()
    if name.endswith("-sync")
    for api in entry_point.apis
]


@pytest.fixture
def play(adapter, provider, project):
    """Gives the last request, and the status of a `destroy` that followed the result."""

    def play(name, api, result, **rules):
        def look():
            return result

        def wipe():
            return "wiped"

        entry_point = ENTRY_POINTS[name]
        guard = adapter(
            entry_point.guard, {look: read(result=rules), wipe: write(effect="destroy")}
        )
        provider.load([("look", {}), ("wipe", {}), "Done."])
        entry_point.run(guard, [look, wipe], Served(provider, api))
        assert not provider.rejected
        return provider.requests[-1], project.records()[-1]["status"]

    return play


def places_of(encoded, value, key=None):
    """The names of the members that hold this base64."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((key, each) for each in value)
        return [place for name, each in items for place in places_of(encoded, each, name)]
    return [key] if encoded in str(value) else []


@pytest.mark.parametrize(("name", "api"), SERVED)
def test_admitted_media_is_sent_as_media_and_is_as_trusted_as_its_result(play, name, api):
    result = {"photo": Media(PNG, "image/png"), "report": Media(PDF, "application/pdf")}
    result["sound"] = Media(WAV, "audio/wav")
    request, wiped = play(name, api, result, trusted=True, **ADMITTED)
    places = {"anthropic": ["data", "data"], "openai": ["url", "file_data"]}
    expected = places.get(api, ["image_url", "file_data"])
    assert places_of(IMAGE, request) + places_of(REPORT, request) == expected
    assert not places_of(SOUND, request) and re.search(
        "result's audio/wav[^\"]* is not shown", json.dumps(request)
    )
    for message in request.get("messages", ()):
        assert message["role"] != "tool" or not places_of(IMAGE, message)
    assert wiped == "ok"


@pytest.mark.parametrize(("name", "api"), dict(SERVED).items())
def test_the_media_of_an_untrusted_result_taints(play, name, api):
    request, wiped = play(name, api, Media(PNG, "image/png"), **ADMITTED)
    assert places_of(IMAGE, request) and wiped == "pending"


@pytest.mark.parametrize("name", [name for name, api in SERVED if api == "anthropic"])
def test_an_image_that_the_provider_would_refuse_for_its_size_is_left_out(play, name):
    request, _ = play(name, "anthropic", Media(PNG + bytes(4_500_000), "image/png"), **ADMITTED)
    assert len(sent := json.dumps(request)) < 10_000 and "is not shown" in sent


def pydantic_blocks():
    from pydantic_ai import BinaryContent, ToolReturn

    image = BinaryContent(PNG, media_type="image/png")
    return [image, ToolReturn("Here.", content=["Look:", image])]


def openai_blocks():
    from agents import ToolOutputFileContent, ToolOutputImage

    resource = {"type": "resource", "resource": {"mimeType": "image/png", "blob": IMAGE}}
    return [
        ToolOutputImage(image_url=URL),
        [ToolOutputFileContent(file_data=IMAGE, filename="a.png")],
        {"type": "text", "text": json.dumps(resource, separators=(",", ":"))},
    ]


SOURCE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
OWN_BLOCKS = {
    "LangChain-sync": lambda: [
        [{"type": "text", "text": "Here."}, {"type": "image_url", "image_url": {"url": URL}}],
        [{"type": "image", "base64": IMAGE, "mime_type": "image/png"}],
        {"type": "image", "source_type": "base64", "data": IMAGE, "mime_type": "image/png"},
    ],
    "PydanticAI-async": pydantic_blocks,
    "OpenAIAgents-async": openai_blocks,
    "Anthropic-sync": lambda: [[SOURCE]],
}


@pytest.mark.parametrize("name", OWN_BLOCKS)
def test_a_frameworks_own_block_is_media_or_one_line_and_never_text(play, name):
    api = FRAMEWORKS[name].apis[0]
    for block in OWN_BLOCKS[name]():
        assert places_of(IMAGE, play(name, api, block, **ADMITTED)[0]) in (["data"], ["url"])
        request, _ = play(name, api, block)
        assert not places_of(IMAGE, request)
        assert f"[image/png, {len(PNG)} bytes" in json.dumps(request)


def test_a_link_to_media_is_not_given_to_the_provider_to_fetch(play):
    block = {"type": "image", "url": "https://a.example/x.png"}
    request, _ = play("LangChain-sync", "anthropic", [block], **ADMITTED)
    assert places_of(block["url"], request) == ["content"]
