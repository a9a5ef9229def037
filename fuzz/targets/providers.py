"""What model providers stream, and the histories that applications pass back."""

from . import has_shape, target

CALL = {"name": "look", "arguments": '{"path": "a.md"}'}
USAGE = {"input_tokens": 5, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 1}}
BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "text", "text": "I will look."},
    {"type": "tool_use", "id": "c1", "name": "look", "input": {"path": "a.md"}},
]
MESSAGE = {"content": "I will look.", "tool_calls": [{"id": "c1", "function": CALL}]}
ITEMS = [
    {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "I will look."}]},
    {"type": "function_call", "id": "f", "call_id": "c1", **CALL},
]
RESPONSES = {
    "anthropic": {"content": BLOCKS, "stop_reason": "tool_use", "usage": USAGE},
    "openai": {"choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}], "usage": USAGE},
    "responses": {"output": ITEMS, "status": "completed", "usage": USAGE},
}


def formats():
    from bitjang._wire import anthropic, openai, responses

    return {"anthropic": anthropic, "openai": openai, "responses": responses}


def stream_samples():
    from support.streams import of_completion, of_message, of_response

    writers = zip(RESPONSES.items(), (of_message, of_completion, of_response), strict=True)
    return [
        [name, [event for event in write(response, False) if event != "[DONE]"]]
        for (name, response), write in writers
    ]


def with_answers(format, reply):
    from bitjang._wire.format import Answer

    answers = format.answers(reply.calls, [Answer("Done.", False)] * len(reply.calls))
    return [{"role": "user", "content": "Look."}, *reply.messages, *answers]


@target(stream_samples)
def streams(folder):
    from bitjang._wire import history
    from bitjang._wire.format import MALFORMED
    from bitjang._wire.incoming import Incoming

    by_name = formats()

    def reply_to(name, events):
        incoming = Incoming(by_name[name], str.encode)
        try:
            for event in events:
                incoming.add(event)
            is_whole = incoming.assembly.ended
            response = incoming.assembly.response() if is_whole else None
        except MALFORMED:
            response = None
        assert min(incoming.billed({})) >= 0
        try:
            return response and history.read_turn(by_name[name], response)
        except ValueError:
            return None

    assert all(reply_to(*each).runnable for each in stream_samples()), "a sample no longer runs"

    def check(given):
        if has_shape(given, str, list) and given[0] in by_name and (reply := reply_to(*given)):
            assert len({call.label for call in reply.calls}) == len(reply.calls)
            # What the loop adds to a history must be taken back as one.
            format = by_name[given[0]]
            kept = history.checked(with_answers(format, reply), format)
            assert len(history.results_in(kept)) >= len(reply.calls)

    return check


def history_samples():
    from bitjang._wire.format import read

    return [[name, with_answers(it, read(it, RESPONSES[name]))] for name, it in formats().items()]


@target(history_samples)
def histories(folder):
    from bitjang._wire import history

    by_name = formats()

    def check(given):
        if not (has_shape(given, str, object) and (format := by_name.get(given[0]))):
            return
        try:
            messages = history.checked(given[1], format)
        except history.BadHistory:
            return
        history.is_open(messages, format)
        history.with_turn_over(messages)
        events = history.events(messages)
        assert all(isinstance(each.content, str) for each in events if each.kind == "words")

    return check
