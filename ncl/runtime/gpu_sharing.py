"""Who is on a GPU: one job with the whole card, or several with as many seats as they need.

All are locks in the card's folder. A job looks around and sits down while it holds the door, and
one that needs the card to itself keeps the door. Memory that other programs hold takes seats away.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncl.store import locks
from ncl.store.files import readable_size, write_bytes

log = logging.getLogger(__name__)
SEAT_BYTES = 5e9
# A card with this share free counts as empty, since a desktop or an idle notebook takes a little.
_EMPTY_SHARE = 0.9
POLL_SECONDS = 0.05
# A job that has just left its seat may hold its memory a moment longer.
_SETTLING_SECONDS = 3.0
_REMINDER_SECONDS = 600.0


@dataclass(frozen=True)
class Card:
    door: Path
    seats: int
    # In bytes: all that it has, and what all programs hold now, ncl's jobs included.
    memory: float = math.inf
    used: Callable[[], float] = lambda: 0
    # The user has set the number of seats, so a job in one may hold any amount of memory.
    is_vouched_for: bool = False
    # The kernels of several processes run side by side on it, so turns would only slow them.
    overlaps_jobs: bool = False

    @property
    def seat_bytes(self) -> float:
        return _EMPTY_SHARE * self.memory / self.seats if self.is_vouched_for else SEAT_BYTES

    @property
    def note(self) -> Path:
        """The file that says what other programs held when a job last came to the door."""
        return self.door.with_name(f"{self.door.name}.others")

    @property
    def turn(self) -> Path:
        return self.door.with_name(f"{self.door.name}.turn")

    @property
    def next_in_line(self) -> Path:
        return self.door.with_name(f"{self.door.name}.next")

    def held_by_others(self, is_taken_whole: bool) -> float:
        """The bytes that programs without a seat hold.

        The driver gives only a sum, and ncl's jobs hold anything from nothing to all their seats.
        Within those bounds the note counts, which was exact when the first of them sat down.
        """
        seated, used = len(self.occupied()), self.used()
        is_unbounded = is_taken_whole or (seated and self.is_vouched_for)
        ours_at_most = used if is_unbounded else seated * SEAT_BYTES
        try:
            noted = float(self.note.read_text())
        except (FileNotFoundError, ValueError):
            noted = 0
        return min(max(noted, used - ours_at_most), used)

    def room(self) -> float:
        """The bytes that other programs leave to ncl's jobs."""
        return self.memory - self.held_by_others(is_taken_whole=bool(locks.holder(self.door)))

    def full_share(self, count: int | None) -> float:
        """The bytes that so many seats stand for."""
        wanted = math.inf if count is None else count * self.seat_bytes
        return min(wanted, _EMPTY_SHARE * self.memory)

    def seat(self, number: int) -> Path:
        return self.door.with_name(f"{self.door.name}.seats") / f"seat-{number}"

    def occupied(self) -> list[Path]:
        return [seat for seat in self.seat(0).parent.glob("seat-*") if locks.holder(seat)]

    def is_timing(self) -> bool:
        """Whether all who sit here rest, and some still have their timing to take."""
        seats = self.occupied()
        return all(locks.holder(resting(seat)) for seat in seats) and any(
            locks.holder(queued(seat)) for seat in seats
        )


class Place(NamedTuple):
    gpu: int
    card: Card
    # Empty for a job that has the whole card.
    seats: list[Path]
    # The lock of each seat, or the door.
    held: list[locks.Lock]


# Never left, since only the end of the process frees its GPU memory.
_places: list[Place] = []


def resting(seat: Path) -> Path:
    return seat.with_name(f"resting-{seat.name}")


def queued(seat: Path) -> Path:
    return seat.with_name(f"queued-{seat.name}")


def _enter(index: int, card: Card, count: int | None, least: float = 0) -> Place | None:
    if (door := locks.acquire(card.door)) is None:
        return None
    with ExitStack() as unless_seated, ExitStack() as entrance:
        entrance.enter_context(door)
        occupied, others = card.occupied(), card.held_by_others(is_taken_whole=False)
        write_bytes(card.note, str(others).encode())
        if card.memory - others < least:
            return None
        seats = card.seats
        if card.memory - others < seats * card.seat_bytes:
            seats = int((card.memory - others) / card.seat_bytes)
        if count is None or count >= seats:
            if occupied:
                return None
            entrance.pop_all()
            return Place(index, card, [], [door])
        if len(occupied) + count > seats or card.is_timing():
            return None
        free = [seat for seat in map(card.seat, range(card.seats)) if seat not in occupied]
        held = []
        for seat in free[:count]:
            if (lock := locks.acquire(seat)) is None:
                return None
            held.append(unless_seated.enter_context(lock))
        unless_seated.pop_all()
        return Place(index, card, free[:count], held)


def _take_place(cards: Mapping[int, Card], count: int | None, needs: Mapping[int, float]) -> bool:
    """Tries each card that `needs` has bytes for, the emptiest first."""

    def load(index: int) -> float:
        card = cards[index]
        return len(card.occupied()) + card.held_by_others(is_taken_whole=False) / card.seat_bytes

    for index in sorted(needs, key=load):
        if place := _enter(index, cards[index], count, needs[index]):
            _places.append(place)
            return True
    return False


def claim(cards: Mapping[int, Card], count: int | None, least: float = SEAT_BYTES) -> int:
    """The index of the emptiest card with `count` free seats, once there is one.

    A job that gives no count, or needs all seats or more, waits for a card without ncl's jobs.
    If other programs leave its full share on no card, it makes do with `least` bytes.
    """
    shares = {index: card.full_share(count) for index, card in cards.items()}
    minima = {index: min(least, _EMPTY_SHARE * card.memory) for index, card in cards.items()}
    started = last_roomy = time.monotonic()
    has_told, next_warning = False, started
    while not (held := [place.gpu for place in _places if place.gpu in cards]):
        rooms, now = {index: card.room() for index, card in cards.items()}, time.monotonic()
        if roomy := {index: share for index, share in shares.items() if rooms[index] >= share}:
            last_roomy = now
            if _take_place(cards, count, roomy):
                continue
        elif now >= last_roomy + _SETTLING_SECONDS:
            left = ", ".join(f"{readable_size(max(0, rooms[i]))} on GPU {i}" for i in cards)
            if _take_place(cards, count, minima):
                log.warning("Sharing GPU %d: other programs leave only %s.", _places[-1].gpu, left)
                continue
            if now >= next_warning and all(rooms[index] < minima[index] for index in cards):
                log.warning(
                    "Waiting for %s of GPU memory: other programs leave only %s.",
                    readable_size(min(minima.values())),
                    left,
                )
                next_warning = now + _REMINDER_SECONDS
        if not has_told and now > started + 1:
            log.info("Waiting for a free GPU.")
            has_told = True
        time.sleep(POLL_SECONDS)
    return held[0]


def shared_place() -> Place | None:
    """This job's, unless it shares no card."""
    return _places[-1] if _places and _places[-1].seats else None


def keep_seats(count: int) -> None:
    """Gives up any further ones."""
    if place := shared_place():
        while len(place.seats) > count:
            place.seats.pop()
            place.held.pop().release()


def taken() -> int:
    """How many seats this job has; none if it shares no card."""
    return len(_places[-1].seats) if _places else 0
