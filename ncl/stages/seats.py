"""Who is on a GPU: one job with the whole card, or several with as many seats as they need.

All are locks in the card's folder. A job looks around and sits down while it holds the door, and
one that needs the card to itself keeps the door.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncl.store import locks

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Card:
    door: Path
    seats: int

    def seat(self, number: int) -> Path:
        return self.door.with_name(f"{self.door.name}.seats") / f"seat-{number}"

    def occupied(self) -> list[Path]:
        return [seat for seat in self.seat(0).parent.glob("seat-*") if locks.holder(seat)]

    def is_timing(self) -> bool:
        """Whether all who sit here rest, and some still have their timing to take."""
        seats = self.occupied()
        return all(locks.holder(_resting(seat)) for seat in seats) and any(
            locks.holder(_queued(seat)) for seat in seats
        )


class _Place(NamedTuple):
    gpu: int
    card: Card
    # Empty for a job that has the whole card.
    seats: list[Path]
    held: ExitStack


# Never given up, since only the end of the process frees its GPU memory.
_places: list[_Place] = []


def _resting(seat: Path) -> Path:
    return seat.with_name(f"resting-{seat.name}")


def _queued(seat: Path) -> Path:
    return seat.with_name(f"queued-{seat.name}")


def _enter(index: int, card: Card, count: int | None) -> _Place | None:
    if (door := locks.acquire(card.door)) is None:
        return None
    occupied = card.occupied()
    free = [seat for seat in map(card.seat, range(card.seats)) if seat not in occupied]
    with ExitStack() as held, ExitStack() as entrance:
        entrance.enter_context(door)
        if count is None or count >= card.seats:
            return None if occupied else _Place(index, card, [], entrance.pop_all())
        if len(occupied) + count > card.seats or card.is_timing():
            return None
        for seat in free[:count]:
            if (lock := locks.acquire(seat)) is None:
                return None
            held.enter_context(lock)
        return _Place(index, card, free[:count], held.pop_all())


def claim(cards: Mapping[int, Card], count: int | None) -> int:
    """The index of the emptiest card with `count` free seats, once there is one.

    A job that gives no count, or needs all seats or more, waits for an empty card.
    """
    started, has_told = time.monotonic(), False
    while not (held := [place.gpu for place in _places if place.gpu in cards]):
        for index in sorted(cards, key=lambda index: len(cards[index].occupied())):
            if place := _enter(index, cards[index], count):
                _places.append(place)
                break
        else:
            if not has_told and time.monotonic() > started + 1:
                log.info("Waiting for a free GPU.")
                has_told = True
            time.sleep(_POLL_SECONDS)
    return held[0]


def taken() -> int:
    """How many seats this job has; none if it shares no card."""
    return len(_places[-1].seats) if _places else 0


@contextmanager
def undisturbed() -> Iterator[None]:
    """For a timing. It waits until all others on the card have left, or wait likewise.

    Those who wait then take their turns in one go. If any left, or a newcomer sat down in between,
    the rest would have to wait for it, and the card would serve one job at a time.
    """
    if not _places or not _places[-1].seats:
        yield
        return
    _, card, seats, _ = _places[-1]
    with ExitStack() as resting:
        for seat in seats:
            resting.enter_context(locks.wait_for(_resting(seat)))
        with locks.wait_for(_queued(seats[0])):
            while True:
                with locks.wait_for(card.door):
                    if card.is_timing():
                        yield
                        break
                time.sleep(_POLL_SECONDS)
        while card.is_timing():
            time.sleep(_POLL_SECONDS)
