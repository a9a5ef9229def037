"""Lays out the page's charts over time, as stacked bars."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from math import ceil, floor, log10
from typing import NamedTuple

from .report import Report
from .wording import dollars

WIDTH, HEIGHT = 440, 120

_MOST_BARS = 72
_TROUBLE = {"error": "failed", "timeout": "timed out", "pending": "pending"}
_HOUR = timedelta(hours=1)


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    series: str
    title: str


class Chart(NamedTuple):
    title: str
    series: tuple[str, ...]
    bars: list[Bar]
    # Heights and positions, with their labels.
    levels: list[tuple[float, str]]
    dates: list[tuple[float, str]]


def charts(report: Report) -> list[Chart]:
    hours: dict[datetime, Counter[str]] = defaultdict(Counter)
    for row in report["hours"]:
        with suppress(ValueError):
            sums = hours[datetime.strptime(row["hour"], "%Y-%m-%dT%H")]
            for status, count in row["outcomes"].items():
                sums["ok" if status in ("ok", "dry_run") else _TROUBLE.get(status, "refused")] += (
                    count
                )
            sums.update(
                {"in": row["input_tokens"], "out": row["output_tokens"], "cost": row["cost"]}
            )
    if not hours:
        return []
    start, last = min(hours), max(hours)
    step, unit = _HOUR, "hour"
    if last - start >= _HOUR * _MOST_BARS:
        start = start.replace(hour=0)
        days = ceil(((last - start).days + 1) / _MOST_BARS)
        step, unit = timedelta(days), "day" if days == 1 else f"{days} days"
    slots: list[Counter[str]] = [Counter() for _ in range((last - start) // step + 1)]
    for hour, sums in hours.items():
        slots[(hour - start) // step].update(sums)
    style = "%m-%d %Hh" if step == _HOUR else "%m-%d"
    labels = [(start + step * index).strftime(style) for index in range(len(slots))]
    trouble = ("failed", "timed out", "refused", "pending")
    wanted: list[tuple[str, tuple[str, ...], Callable[[float], str]]] = [
        ("Calls", ("ok", *trouble), _amount),
        ("Not ok", trouble, _amount),
        ("Tokens", ("in", "out"), _amount),
        ("Cost", ("cost",), dollars),
    ]
    return [
        _chart(f"{title}, each {unit}", series, show, slots, labels)
        for title, series, show in wanted
        if any(slot[name] > 0 for slot in slots for name in series)
    ]


def _chart(
    title: str,
    series: tuple[str, ...],
    show: Callable[[float], str],
    slots: list[Counter[str]],
    labels: list[str],
) -> Chart:
    highest = max(sum(max(slot[name], 0) for name in series) for slot in slots)
    power = 10 ** floor(log10(highest))
    top = next(power * factor for factor in (2, 4, 6, 8, 10) if power * factor >= highest)
    pitch = WIDTH / max(len(slots), 12)
    bars = []
    for index, (slot, label) in enumerate(zip(slots, labels, strict=True)):
        y = float(HEIGHT)
        for name in series:
            if (height := slot[name] / top * HEIGHT) > 0:
                y -= height
                box = (round(size, 2) for size in ((index + 0.1) * pitch, y, pitch * 0.8, height))
                x, upper, width, tall = box
                bars.append(Bar(x, upper, width, tall, name, f"{label} {name}: {show(slot[name])}"))
    levels = [(HEIGHT * (1 - share), show(top * share)) for share in (0, 0.5, 1)]
    every = ceil(80 / pitch)
    dates = [(round((i + 0.5) * pitch, 2), labels[i]) for i in range(0, len(slots), every)]
    return Chart(title, series, bars, levels, dates)


def _amount(count: float) -> str:
    if count >= 1e6:
        return f"{round(count / 1e6, 1):g}M"
    return f"{round(count / 1e3, 1):g}k" if count >= 1e4 else f"{count:,.0f}"
