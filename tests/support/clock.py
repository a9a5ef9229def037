"""A clock that moves only when a test moves it, so that no test races a budget."""

import time


class Clock:
    """Stands in for an unnamed run's clock and for SQLite's. Make it before the guard."""

    def __init__(self, monkeypatch):
        self._now = time.time()
        monkeypatch.setattr("bitjang._runtime.state.clock", self)
        monkeypatch.setattr("time.time", self)

    def __call__(self):
        return self._now

    def advance(self, seconds):
        self._now += seconds
