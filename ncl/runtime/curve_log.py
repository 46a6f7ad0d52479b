"""Writes a training's curves as it runs: as CSV, and for TensorBoard if that is installed."""

import io
import math
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ncl.learning.loop import History
from ncl.store.curves import HEADER, Point, as_csv, points

_SECONDS_BETWEEN_WRITES = 1
# TensorBoard draws no more of one curve, and each point costs as much as a GPU's iteration.
_MOST_EVENTS = 1000


def _as_events(rows: Sequence[Point]) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(content := io.BytesIO())
    for row in rows:
        event = Event(wall_time=time.time(), step=row.iteration)
        for name, value in zip(Point._fields[1:], row[1:], strict=True):
            if not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        writer.write(event.SerializeToString())
    return content.getvalue()


def _append(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)


class CurveLog:
    """Starts both files afresh, so a resumed training writes its earlier iterations again."""

    def __init__(self, table: Path, iterations: int) -> None:
        self._table, self._stride = table, math.ceil(iterations / _MOST_EVENTS)
        self._written, self._due = 0, 0.0
        table.parent.mkdir(parents=True, exist_ok=True)
        table.write_text(HEADER)
        self._events: Path | None = None
        if find_spec("tensorboard"):
            folder = table.parent / "tensorboard" / table.stem
            folder.mkdir(parents=True, exist_ok=True)
            for earlier in folder.glob("events.out.tfevents.*.ncl"):
                earlier.unlink()
            self._events = folder / f"events.out.tfevents.{int(time.time())}.ncl"

    def update(self, history: History) -> None:
        """The latest iteration waits, since its validation may still follow."""
        if time.monotonic() >= self._due:
            self._write(history, end=len(history.losses))

    def finish(self, history: History) -> None:
        self._write(history, end=len(history.losses) + 1)

    def _write(self, history: History, end: int) -> None:
        rows = list(points(vars(history), self._written, end))
        _append(self._table, as_csv(rows).encode())
        if self._events:
            shown = [
                row
                for row in rows
                if row.iteration % self._stride == 0 or not math.isnan(row.validation_error)
            ]
            _append(self._events, _as_events(shown))
        self._written, self._due = end, time.monotonic() + _SECONDS_BETWEEN_WRITES
