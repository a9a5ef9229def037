"""Opens and closes a `Connection`, for `bitjang init`."""

from __future__ import annotations

from .connection import Connection


class SdkClient:
    def __init__(self, connection: Connection) -> None:
        self.start, self.close = connection.ready, connection.close
