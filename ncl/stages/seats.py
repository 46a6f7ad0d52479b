"""Who is on a GPU: one job with the whole card, or several small ones with a seat each.

All are locks in the card's folder. A job looks around and sits down while it holds the door, and
one that needs the card to itself keeps the door.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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


class _Place(NamedTuple):
    gpu: int
    card: Card
    seat: Path | None
    lock: locks.Lock


# Never given up, since only the end of the process frees its GPU memory.
_places: list[_Place] = []


def _resting(seat: Path) -> Path:
    return seat.with_name(f"resting-{seat.name}")


def _enter(index: int, card: Card, is_small: bool) -> _Place | None:
    if (door := locks.acquire(card.door)) is None:
        return None
    occupied = card.occupied()
    if not is_small and not occupied:
        return _Place(index, card, None, door)
    with door:
        if is_small and len(occupied) < card.seats:
            seat = next(s for s in map(card.seat, range(card.seats)) if s not in occupied)
            if lock := locks.acquire(seat):
                return _Place(index, card, seat, lock)
    return None


def claim(cards: Mapping[int, Card], is_small: bool) -> int:
    """The index of the emptiest card that has room, once there is one."""
    started, has_told = time.monotonic(), False
    while not (held := [place.gpu for place in _places if place.gpu in cards]):
        for index in sorted(cards, key=lambda index: len(cards[index].occupied())):
            if place := _enter(index, cards[index], is_small and cards[index].seats > 1):
                _places.append(place)
                break
        else:
            if not has_told and time.monotonic() > started + 1:
                log.info("Waiting for a free GPU.")
                has_told = True
            time.sleep(_POLL_SECONDS)
    return held[0]


@contextmanager
def undisturbed() -> Iterator[None]:
    """For a timing. It waits until all others on the card have left, or wait likewise."""
    if not _places or (seat := _places[-1].seat) is None:
        yield
        return
    card, rest = _places[-1].card, locks.acquire(_resting(seat), wait=True)
    assert rest
    with rest:
        while True:
            if door := locks.acquire(card.door):
                with door:
                    if all(locks.holder(_resting(other)) for other in card.occupied()):
                        yield
                        return
            time.sleep(_POLL_SECONDS)
