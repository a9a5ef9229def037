"""Models behind the official SDKs' clients."""

from __future__ import annotations

import copy
import inspect
import json
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from .._base.policy import Agent
from .._wire import anthropic, openai, responses
from .._wire.format import MALFORMED, as_mapping, error_in, error_words
from .._wire.incoming import Incoming
from .._wire.model import Model, ModelError
from ._history import copy_of

_MAX_DETAIL = 400
# Anthropic's SDK refuses to ask for more than this without a stream.
_MOST_TOKENS_UNSTREAMED = 21_333
_OPENAI_NAME = re.compile(r"(ft:)?(gpt-\d|o\d)")
_OPENAI_HOSTS = (".openai.com", ".azure.com")


class _SdkModel(Model):
    _package: str
    _method: str
    # The loop sets these itself.
    _reserved: tuple[str, ...] = ("messages", "model", "stream", "system", "tools")

    def __init__(
        self, client: Any, name: str, max_tokens: int | None, options: dict[str, Any]
    ) -> None:
        try:
            self._create = attrgetter(self._method)(client)
        except AttributeError:
            raise TypeError(
                f"{type(self).__name__} takes a client of the `{self._package}` package, "
                f"with `{self._method}`"
            ) from None
        if not isinstance(name, str) or not name:
            raise TypeError("`name` must be the name of a model")
        if reserved := sorted(options.keys() & self._reserved):
            raise TypeError(f"the loop sets `{reserved[0]}` itself")
        self.name, self._client, self._options = name, client, options
        self._max_tokens = max_tokens
        self._is_async = inspect.iscoroutinefunction(inspect.unwrap(self._create))
        # The defaults that the server has turned out to refuse.
        self._refused: frozenset[str] = frozenset()

    def _sibling(self, label: str) -> Model | None:
        provider, _, name = label.partition(":")
        kind = MODELS.get(provider)
        if kind is None or kind._package != self._package or not name:
            return None
        if provider != self._format.name:  # The client's other API.
            return kind(self._client, name, self._max_tokens)  # type: ignore[arg-type]
        sibling = copy.copy(self)
        if name != self.name:  # What suits one model can be an error for another.
            sibling.name, sibling._options, sibling._refused = name, {}, frozenset()
        return sibling

    @abstractmethod
    def _translate(self, options: dict[str, Any]) -> dict[str, Any]:
        """Puts `options` into the words of this API, and gives the defaults to send beside them.

        A server that refuses a default by name is asked again without it.
        """

    def _sender(self, agent: Agent, incoming: Incoming) -> Callable[[dict[str, Any]], Any]:
        stated = dict(agent.model_options)
        if agent.model is not None and agent.model.partition(":")[0] != self._format.name:
            # They were written for another API, but a cap holds on any.
            stated = {key: stated[key] for key in stated.keys() & {"max_tokens"}}
        if reserved := sorted(stated.keys() & self._reserved):
            raise ModelError(f"`model_options` of {agent.name}: the loop sets `{reserved[0]}`")
        options = {"model": self.name, "max_tokens": self._max_tokens, **self._options, **stated}
        options["stream"] = incoming.streams or None
        defaults = {
            key: value
            for key, value in self._translate(options).items()
            if key not in options and key not in self._refused
        }
        # None leaves an option out, and so turns a default off.
        given = {key: value for key, value in options.items() if value is not None}
        return partial(self._asend if self._is_async else self._send, given, defaults, incoming)

    def _send(
        self, given: dict[str, Any], defaults: dict[str, Any], incoming: Incoming, request: Any
    ) -> Any:
        try:
            response = self._create(**given, **defaults, **_for_client(request))
            if not given.get("stream"):
                return self._checked(response)
            with response:
                if _is_json(response):
                    return self._checked(json.loads(response.response.read()))
                for event in response:
                    incoming.add(event)
                    if incoming.abandoned:
                        break
            return self._assembled(incoming)
        except Exception as error:
            if (key := _refused_default(error, defaults)) is None:
                return self._failure(error, incoming)
        rest = {name: value for name, value in defaults.items() if name != key}
        return self._after_retry(key, self._send(given, rest, incoming, request))

    async def _asend(
        self, given: dict[str, Any], defaults: dict[str, Any], incoming: Incoming, request: Any
    ) -> Any:
        try:
            response = await self._create(**given, **defaults, **_for_client(request))
            if not given.get("stream"):
                return self._checked(response)
            async with response:
                if _is_json(response):
                    return self._checked(json.loads(await response.response.aread()))
                async for event in response:
                    incoming.add(event)
                    if incoming.abandoned:
                        break
            return self._assembled(incoming)
        except Exception as error:
            if (key := _refused_default(error, defaults)) is None:
                return self._failure(error, incoming)
        rest = {name: value for name, value in defaults.items() if name != key}
        return self._after_retry(key, await self._asend(given, rest, incoming, request))

    def _after_retry(self, refused: str, response: Any) -> Any:
        if not isinstance(response, ModelError):
            self._refused |= {refused}
        return response

    def _assembled(self, incoming: Incoming) -> Any:
        if incoming.assembly.ended:
            return self._checked(incoming.assembly.response())
        if incoming.events:
            return ModelError("the stream broke off before the end of the turn")
        return ModelError(f"the response is not in the format of the {self._format.name} API")

    def _checked(self, response: Any) -> Any:
        error = error_in(response := as_mapping(response))
        return response if error is None else self._error(f"the response is an error: {error}")

    def _failure(self, error: Exception, incoming: Incoming) -> ModelError:
        variable = f"{self._package.upper()}_API_KEY"
        status, body = getattr(error, "status_code", None), getattr(error, "body", None)
        if status == 401:
            # The provider's own words quote a part of the key.
            what = f"the API key was refused (HTTP 401); check {variable}"
        elif status not in (None, 200):
            what = f"HTTP {status}: {error_words(body)}"
        elif body:
            what = f"the stream ended in an error: {error_words(body)}"
        elif incoming.events and isinstance(error, MALFORMED):
            what = f"the stream is not in the format of the {self._format.name} API"
        elif incoming.events:
            what = f"the stream broke off: {error.__cause__ or error}"
        elif "Could not resolve authentication" in str(error):
            what = f"there is no API key; set {variable}"
        elif (url := getattr(getattr(error, "request", None), "url", None)) is not None:
            what = f"no response from {url.netloc.decode()}: {error.__cause__ or error}"
        else:
            what = f"{type(error).__name__}: {error}"
        return self._error(what)

    def _error(self, what: str) -> ModelError:
        for name in ("api_key", "auth_token"):
            key = getattr(self._client, name, None)
            # A word such as `none`, which stands in for a key at a local server, is no secret.
            for part in key.split() if isinstance(key, str) else ():
                what = what.replace(part, "[key]") if len(part) > 5 else what
        return ModelError(" ".join(what.split())[:_MAX_DETAIL])


def _for_client(request: dict[str, Any]) -> dict[str, Any]:
    """A wrapped client may edit the messages in place, as to mark one for caching."""
    return request | {key: copy_of(request[key]) for key in request.keys() & {"messages", "input"}}


def _is_json(stream: Any) -> bool:
    """A server that cannot stream gives its whole response instead."""
    return bool(stream.response.headers.get("content-type", "").startswith("application/json"))


def _refused_default(error: Exception, defaults: Mapping[str, Any]) -> str | None:
    """The first of these that a server names, as it refuses a request."""
    if not defaults or getattr(error, "status_code", None) not in (400, 422):
        return None
    named = re.findall(r"\w+", str(getattr(error, "body", "")))
    key = next((word for word in named if word in defaults), None)
    # The last cap is never given up.
    caps = [each for each in defaults if each.startswith("max_")]
    return None if caps == [key] else key


def _move_effort(options: dict[str, Any], key: str) -> None:
    """Moves `reasoning_effort` to where this API has it."""
    if (effort := options.pop("reasoning_effort", None)) is not None:
        options[key] = {**(options.get(key) or {}), "effort": effort}


class AnthropicModel(_SdkModel):
    """The model `name` on an `Anthropic` or `AsyncAnthropic` client.

    Further keywords, such as `thinking`, go to `messages.create`. Prompts are cached, unless
    `cache_control` is None.
    """

    _format, _package, _method = anthropic, "anthropic", "messages.create"

    def __init__(self, client: Any, name: str, max_tokens: int = 8192, **options: Any) -> None:
        super().__init__(client, name, max_tokens, options)

    def _translate(self, options: dict[str, Any]) -> dict[str, Any]:
        if isinstance(cap := options["max_tokens"], int) and cap > _MOST_TOKENS_UNSTREAMED:
            options["stream"] = True
        _move_effort(options, "output_config")
        return {"cache_control": {"type": "ephemeral"}}


class OpenAIModel(_SdkModel):
    """The model `name` on an `OpenAI` or `AsyncOpenAI` client, at any compatible server.

    Further keywords, such as `temperature`, go to `chat.completions.create`.
    """

    _format, _package, _method = openai, "openai", "chat.completions.create"

    def __init__(
        self, client: Any, name: str, max_tokens: int | None = None, **options: Any
    ) -> None:
        super().__init__(client, name, max_tokens, options)

    def _translate(self, options: dict[str, Any]) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if options["stream"]:
            defaults["stream_options"] = {"include_usage": True}
        cap = options.pop("max_tokens")
        if (cap := options.pop("max_completion_tokens", cap)) is not None:
            defaults["max_completion_tokens"] = cap
            # OpenAI's own models refuse the older name, and some servers ignore the newer one.
            host = getattr(getattr(self._client, "base_url", None), "host", "")
            if not (_OPENAI_NAME.match(self.name) or host.endswith(_OPENAI_HOSTS)):
                defaults["max_tokens"] = cap
        return defaults


class OpenAIResponsesModel(_SdkModel):
    """The model `name` on an `OpenAI` or `AsyncOpenAI` client, through the Responses API.

    The provider stores nothing. Further keywords, such as `reasoning`, go to `responses.create`.
    """

    _format, _package, _method = responses, "openai", "responses.create"
    # With a history that the provider kept, the guard could not see what the model reads.
    _reserved = (
        *("input", "instructions", "model", "stream", "tools"),
        *("background", "conversation", "previous_response_id", "store"),
    )

    def __init__(
        self, client: Any, name: str, max_tokens: int | None = None, **options: Any
    ) -> None:
        super().__init__(client, name, max_tokens, options)

    def _translate(self, options: dict[str, Any]) -> dict[str, Any]:
        if (cap := options.pop("max_tokens")) is not None:
            options["max_output_tokens"] = cap
        options["store"] = False
        _move_effort(options, "reasoning")
        return {"include": ["reasoning.encrypted_content"]}


MODELS: dict[str, type[AnthropicModel | OpenAIModel | OpenAIResponsesModel]] = {
    "anthropic": AnthropicModel,
    "openai": OpenAIModel,
    "openai-responses": OpenAIResponsesModel,
}
