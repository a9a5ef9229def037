"""An image, a document or other media in a tool's result."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Media:
    """A tool returns it, alone or inside its result. `type` is a MIME type, such as `image/png`."""

    data: bytes = field(repr=False)
    type: str
