"""What a framework says that a model's turn used, in the form that the guard prices."""

from __future__ import annotations

from typing import Any, NamedTuple


class Usage(NamedTuple):
    """The arguments of `record_turn`. The cached tokens are parts of `input`."""

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    response: Any = None

    def consistent(self) -> Usage:
        """Some model classes leave the cached tokens out of their count of the input."""
        if self.input is None:
            return self._replace(cache_read=0, cache_write=0)
        cached = self.cache_read + self.cache_write
        return self._replace(input=self.input + cached) if cached > self.input else self

    def with_one_hour_writes(self, count: int) -> Usage:
        """They cost more than other writes, and only Anthropic's form of a response can say so."""
        own = self.consistent()
        if not count or own.input is None or own.response is not None:
            return self
        usage = {
            "input_tokens": own.input - own.cache_read - own.cache_write,
            "output_tokens": own.output,
            "cache_read_input_tokens": own.cache_read,
            "cache_creation_input_tokens": own.cache_write,
            "cache_creation": {
                "ephemeral_1h_input_tokens": count,
                "ephemeral_5m_input_tokens": own.cache_write - count,
            },
        }
        return own._replace(response={"usage": usage})
