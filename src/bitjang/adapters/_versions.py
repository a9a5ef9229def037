"""Refuses, at import, a version of a framework that its adapter cannot guard.

An application often installs the framework itself, without Bitjang's extra, so no installer has
checked its version. An old one could fail in mid-run, after some tools have had their effects.
"""

from __future__ import annotations

import re
from contextlib import suppress
from importlib import metadata

# A requirement in a package's metadata reads like `sqlglot<31,>=30.41; extra == 'sql'`.
_FLOOR = re.compile(r"([\w.-]+)[^;]*>=([\d.]+)[^;]*;.*extra == ['\"]([\w-]+)['\"]")


def require_extra(extra: str) -> None:
    """Raises `ImportError` if a package of this extra is installed at too low a version."""
    for package, floor in _floors(extra).items():
        # If the package is missing, the adapter's own import of it will say so.
        with suppress(metadata.PackageNotFoundError):
            installed = metadata.version(package)
            if _numbers(installed) < _numbers(floor):
                raise ImportError(
                    f"Bitjang needs {package} {floor} or newer, but {installed} is installed. "
                    f"Run: pip install 'bitjang[{extra}]'"
                )


def require_members(extra: str, owner: type, *names: str) -> None:
    """Raises `ImportError` if the framework has dropped a private member that an adapter needs."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise ImportError(
            f"Bitjang's {extra} adapter needs {owner.__name__}.{missing[0]}, which this version "
            "of the framework does not have. Upgrade Bitjang, or install an earlier framework."
        )


def _floors(extra: str) -> dict[str, str]:
    try:
        requirements = metadata.requires("bitjang") or ()
    except metadata.PackageNotFoundError:
        # A frozen application may ship Bitjang's code without its metadata.
        return {}
    matches = filter(None, map(_FLOOR.match, requirements))
    return {match[1]: match[2] for match in matches if match[3] == extra}


def _numbers(version: str) -> list[int]:
    """The first three numbers, so that `2.4`, `2.4.0` and `2.4.0rc1` compare as equal."""
    release = re.split(r"[^\d.]", version)[0]
    return [*map(int, re.findall(r"\d+", release)), 0, 0, 0][:3]
