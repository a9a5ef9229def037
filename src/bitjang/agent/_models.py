"""Models behind the official SDKs' clients."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from .._wire import anthropic, openai
from .._wire.model import Model, ModelError

# The loop owns these.
_RESERVED = {"messages", "model", "stream", "system", "tools"}
_MAX_DETAIL = 400


class _SdkModel(Model):
    _method: str
    _max_tokens_key: str

    def __init__(
        self, client: Any, name: str, max_tokens: int | None, options: dict[str, Any]
    ) -> None:
        try:
            self._create = attrgetter(self._method)(client)
        except AttributeError:
            raise TypeError(
                f"{type(self).__name__} takes a client of the `{self._format.name}` package"
            ) from None
        if not isinstance(name, str) or not name:
            raise TypeError("`name` must be the name of a model")
        if reserved := sorted(_RESERVED & options.keys()):
            raise TypeError(f"the loop sets `{reserved[0]}` itself")
        self.name, self._client, self._options = name, client, options
        self._cap = {} if max_tokens is None else {self._max_tokens_key: max_tokens}

    def _sibling(self, label: str) -> Model | None:
        provider, _, name = label.partition(":")
        if provider != self._format.name or not name:
            return None
        sibling = copy.copy(self)
        if name != self.name:  # What suits one model can be an error for another.
            sibling.name, sibling._options = name, {}
        return sibling

    def _sender(self) -> Callable[[dict[str, Any]], Any]:
        fixed = {"model": self.name, **self._cap, **self._options}

        def send(request: dict[str, Any]) -> Any:
            try:
                return self._create(**fixed, **request)
            except Exception as error:
                return self._failure(error)

        async def asend(request: dict[str, Any]) -> Any:
            try:
                return await self._create(**fixed, **request)
            except Exception as error:
                return self._failure(error)

        return asend if inspect.iscoroutinefunction(inspect.unwrap(self._create)) else send

    def _failure(self, error: Exception) -> ModelError:
        variable = f"{self._format.name.upper()}_API_KEY"
        status = getattr(error, "status_code", None)
        if status == 401:
            # The provider's own words quote a part of the key.
            what = f"the API key was refused (HTTP 401); check {variable}"
        elif status is not None:
            what = f"HTTP {status}: {_words(getattr(error, 'body', None))}"
        elif "Could not resolve authentication" in str(error):
            what = f"there is no API key; set {variable}"
        elif (url := getattr(getattr(error, "request", None), "url", None)) is not None:
            what = f"no response from {url.netloc.decode()}: {error.__cause__ or error}"
        else:
            what = f"{type(error).__name__}: {error}"
        for name in ("api_key", "auth_token"):
            key = getattr(self._client, name, None)
            # A word such as `none`, which stands in for a key at a local server, is no secret.
            for part in key.split() if isinstance(key, str) else ():
                what = what.replace(part, "[key]") if len(part) > 5 else what
        return ModelError(" ".join(what.split())[:_MAX_DETAIL])


def _words(body: object) -> object:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return body or "no reason was given"


class AnthropicModel(_SdkModel):
    """The model `name` on an `Anthropic` or `AsyncAnthropic` client.

    Further keywords, such as `thinking`, go to `messages.create`.
    """

    _format, _method, _max_tokens_key = anthropic, "messages.create", "max_tokens"

    def __init__(self, client: Any, name: str, max_tokens: int = 8192, **options: Any) -> None:
        super().__init__(client, name, max_tokens, options)


class OpenAIModel(_SdkModel):
    """The model `name` on an `OpenAI` or `AsyncOpenAI` client, at any compatible server.

    Further keywords, such as `temperature`, go to `chat.completions.create`.
    """

    _format, _method, _max_tokens_key = openai, "chat.completions.create", "max_completion_tokens"

    def __init__(
        self, client: Any, name: str, max_tokens: int | None = None, **options: Any
    ) -> None:
        super().__init__(client, name, max_tokens, options)
