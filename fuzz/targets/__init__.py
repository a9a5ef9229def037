"""The fuzzer's targets. Each imports Bitjang only once it is called, so that it is instrumented."""

from pathlib import Path

FROZEN = Path(__file__).resolve().parents[2] / "tests/release/format2"
TARGETS = {}


def target(samples):
    """Registers a function that sets up in a folder, and returns the check for one input.

    An input is of the samples' kind: text, bytes, or else any JSON value. `samples` may be a
    function that gives them.
    """

    def register(prepare):
        TARGETS[prepare.__name__] = prepare, samples
        return prepare

    return register


def has_shape(value, *kinds):
    """Whether `value` is still a list of one value of each kind."""
    is_list = isinstance(value, list) and len(value) == len(kinds)
    return is_list and all(map(isinstance, value, kinds))
