"""Loads two versions of one policy, so that only what is written in them can differ."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from ..._base.errors import PolicyError
from ..._base.policy import Policy
from ..._policyfile import load, shapes
from ..._policyfile.document import read_text
from ..._policyfile.syntax import parse


def load_both(old: str, new: str) -> tuple[Policy, Policy]:
    """Paths in both start at the new one's folder, since the old one is often a copy elsewhere."""
    folder = os.path.dirname(os.path.abspath(new))
    return _load(old, folder), _load(new, folder)


def _load(file: str, folder: str) -> Policy:
    data, problems, _ = parse(read_text(file), file)
    if not isinstance(data, dict):
        problems.add((), "expected a policy, which is a mapping of keys")
    if problems.found:
        raise PolicyError(problems.found)
    # Compared as written: a review should not need the variables that hold a database's password.
    places = {
        key: data.pop(key, shapes.Policy.model_fields[key].default) for key in ("audit", "store")
    }
    try:
        with contextlib.chdir(folder) if os.path.isdir(folder) else contextlib.nullcontext():
            policy = load(data)
    except PolicyError as error:
        if os.path.isfile(file):
            load(file)  # The same problems, with their lines.
        raise PolicyError(each._replace(file=file) for each in error.problems) from None
    return replace(
        policy,
        source=problems.source,
        audit=os.path.normpath(str(places["audit"])),
        store=os.path.normpath(str(places["store"])),
        # BITJANG_ENV would make both look like staging.
        staging=str(data.get("environment")).strip().lower() == "staging",
    )
