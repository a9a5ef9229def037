"""Models by their label, `PROVIDER:NAME`, on a client that the SDK sets up from the environment."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from .._wire.model import Model, ModelError
from ._models import MODELS

_CLIENTS = {"anthropic": "Anthropic", "openai": "OpenAI"}


def model_for(label: str, *, asynchronous: bool = False) -> Model:
    """The model `anthropic:NAME`, `openai:NAME` or `openai-responses:NAME`.

    The SDK reads its key and address from the environment, as it always does. Raises `ValueError`
    for any other label, and `ModelError` if the SDK or the key is missing.
    """
    provider, _, name = label.partition(":")
    if provider not in MODELS or not name:
        raise ValueError("write anthropic:NAME or openai:NAME, or openai-responses:NAME")
    return MODELS[provider](_client(MODELS[provider]._package, asynchronous), name)


def _client(package: str, asynchronous: bool) -> Any:
    try:
        sdk = import_module(package)
    except ImportError:
        raise ModelError(
            f"{package} models need an extra: pip install 'bitjang[{package}]'"
        ) from None
    variable = f"{package.upper()}_API_KEY"
    missing = f"there is no API key; set {variable} (to any text, if the server needs none)"
    if package == "openai" and not os.environ.get(variable):
        raise ModelError(f"{package}: {missing}")
    try:
        client = getattr(sdk, "Async" * asynchronous + _CLIENTS[package])()
    except Exception as error:  # Its text could quote a URL's password.
        raise ModelError(
            f"{package}: the client cannot be set up ({type(error).__name__}); "
            f"check the {package.upper()}_ variables"
        ) from None
    if not any(getattr(client, name, None) for name in ("api_key", "auth_token", "credentials")):
        raise ModelError(f"{package}: {missing}")
    return client
