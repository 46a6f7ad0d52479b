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

    def is_timing(self) -> bool:
        """Whether all who sit here rest, and some still have their timing to take."""
        seats = self.occupied()
        return all(locks.holder(_resting(seat)) for seat in seats) and any(
            locks.holder(_queued(seat)) for seat in seats
        )


class _Place(NamedTuple):
    gpu: int
    card: Card
    seat: Path | None
    lock: locks.Lock


# Never given up, since only the end of the process frees its GPU memory.
_places: list[_Place] = []


def _resting(seat: Path) -> Path:
    return seat.with_name(f"resting-{seat.name}")


def _queued(seat: Path) -> Path:
    return seat.with_name(f"queued-{seat.name}")


def _enter(index: int, card: Card, is_small: bool) -> _Place | None:
    if (door := locks.acquire(card.door)) is None:
        return None
    occupied = card.occupied()
    if not is_small and not occupied:
        return _Place(index, card, None, door)
    with door:
        if is_small and len(occupied) < card.seats and not card.is_timing():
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
    """For a timing. It waits until all others on the card have left, or wait likewise.

    Those who wait then take their turns in one go. If any left, or a newcomer sat down in between,
    the rest would have to wait for it, and the card would serve one job at a time.
    """
    if not _places or (seat := _places[-1].seat) is None:
        yield
        return
    card = _places[-1].card
    with locks.wait_for(_resting(seat)):
        with locks.wait_for(_queued(seat)):
            while True:
                with locks.wait_for(card.door):
                    if card.is_timing():
                        yield
                        break
                time.sleep(_POLL_SECONDS)
        while card.is_timing():
            time.sleep(_POLL_SECONDS)
