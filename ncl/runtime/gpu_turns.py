"""When the jobs that share a GPU use it: trainings by turns, and a timing while all others rest.

The driver would switch between trainings every few milliseconds, and each switch costs time.
A job that rests uses the card only while it has the turn.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from ncl.runtime import gpu_sharing
from ncl.runtime.gpu_sharing import POLL_SECONDS, Card, Place
from ncl.store import locks

TURN_SECONDS = 2.0
# The card stands still until the next in line notices that the turn is free.
_HANDOVER_SECONDS = 0.002


def _unless_stalled(path: Path, pause: float) -> locks.Lock | None:
    """Waits for a lock, but not for a suspended holder."""
    while locks.holder(path) or (lock := locks.acquire(path)) is None:
        if locks.is_stalled(path):
            return None
        time.sleep(pause)
    return lock


def _wait_for_turn(card: Card) -> locks.Lock | None:
    """The place next in line keeps a job from taking back at once the turn that it has given up."""
    with _unless_stalled(card.next_in_line, POLL_SECONDS) or nullcontext():
        return _unless_stalled(card.turn, _HANDOVER_SECONDS)


def _has_timings_due(card: Card) -> bool:
    marks = [card.door, *map(gpu_sharing.queued, map(card.seat, range(card.seats)))]
    held = list(filter(locks.holder, marks))
    return bool(held) and not any(map(locks.is_stalled, held)) and card.is_timing()


def _wait_behind_timings(card: Card) -> locks.Lock | None:
    """They go first, since they are short, and no newcomer sits down until all are taken."""
    while (turn := _wait_for_turn(card)) and _has_timings_due(card):
        turn.release()
        while _has_timings_due(card):
            time.sleep(POLL_SECONDS)
    return turn


def _rest(place: Place) -> ExitStack:
    with ExitStack() as marks:
        for seat in place.seats:
            marks.enter_context(locks.wait_for(gpu_sharing.resting(seat)))
        return marks.pop_all()


class Turns:
    """For a loop that keeps the card busy. `finish` waits for all the work that it has queued."""

    def __init__(self, finish: Callable[[], None]) -> None:
        place = gpu_sharing.shared_place()
        self._place = None if place and place.card.overlaps_jobs else place
        self._finish, self._ends = finish, 0.0
        self._marks: ExitStack | None = None
        self._turn: locks.Lock | None = None

    def take(self) -> None:
        """Returns once it is this job's turn. Call it between any two iterations."""
        if self._place is None or (self._marks and time.monotonic() < self._ends):
            return
        card = self._place.card
        if not self._turn or locks.holder(card.next_in_line):
            self._finish()
            self._marks = self._marks or _rest(self._place)
            self._hand_over()
            self._turn = _wait_behind_timings(card)
        self._ends = time.monotonic() + TURN_SECONDS

    def leave(self) -> None:
        """Until the next `take`, this job uses the card beside whoever has the turn."""
        if self._marks:
            self._marks.close()
            self._marks = None
            self._hand_over()

    def __enter__(self) -> "Turns":
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()

    def _hand_over(self) -> None:
        if self._turn:
            self._turn.release()
            self._turn = None


def _quiet(card: Card) -> ExitStack | None:
    """Takes the door and the turn, if all on the card rest."""
    with ExitStack() as held:
        if card.is_timing() and (door := locks.acquire(card.door)):
            held.enter_context(door)
            if turn := _wait_for_turn(card):
                held.enter_context(turn)
                # A training may have ended its turn by going on to other work.
                return held.pop_all() if card.is_timing() else None
    return None


@contextmanager
def undisturbed() -> Iterator[None]:
    """For a timing. It waits until all others on the card have left, or rest.

    Those who wait then take their timings in one go. If any left, or a newcomer sat down in
    between, the rest would have to wait for it, and the card would serve one job at a time.
    """
    if (place := gpu_sharing.shared_place()) is None:
        yield
        return
    card = place.card
    with _rest(place):
        with locks.wait_for(gpu_sharing.queued(place.seats[0])):
            while (quiet := _quiet(card)) is None:
                time.sleep(POLL_SECONDS)
            with quiet:
                yield
        while card.is_timing():
            time.sleep(POLL_SECONDS)
