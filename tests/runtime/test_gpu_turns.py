"""Trainings that share a GPU use it one at a time, and let a timing in between."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import groupby

import pytest

from ncl.runtime import gpu_sharing, gpu_turns
from ncl.store import locks


@pytest.fixture
def card(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_sharing, "_places", [])
    monkeypatch.setattr(gpu_turns, "TURN_SECONDS", 0.02)
    return gpu_sharing.Card(tmp_path / "gpu", 8)


def job(door, name, record, seated, is_over):
    """It notes its name when it queues work, and in capitals when that work has ended."""

    def note(text):
        with record.open("a") as file:
            file.write(text)

    gpu_turns.TURN_SECONDS = 0.02
    gpu_sharing.claim({0: gpu_sharing.Card(door, 8)}, 2)
    seated.wait(60)
    if name == "t":
        with gpu_turns.undisturbed():
            note("t")
            time.sleep(0.1)
            note("T")
        return
    with gpu_turns.Turns(lambda: note(name.upper() if queued else "")) as turns:
        queued = False
        while not is_over.is_set():
            turns.take()
            note(name)
            queued = True
            time.sleep(0.002)
        note(name.upper())


def test_trainings_take_turns_and_a_timing_does_not_wait_for_their_end(card, tmp_path):
    processes, record = multiprocessing.get_context("spawn"), tmp_path / "record"
    record.touch()
    seated, is_over = processes.Barrier(4), processes.Event()
    jobs = [
        processes.Process(target=job, args=(card.door, n, record, seated, is_over)) for n in "abct"
    ]
    for each in jobs:
        each.start()
    try:
        deadline = time.monotonic() + 60
        while min(map(record.read_text().partition("T")[2].count, "ABC")) < 2:
            assert time.monotonic() < deadline, record.read_text()
            time.sleep(0.05)
    finally:
        is_over.set()
        for each in jobs:
            each.join(60)
    events = "".join(letter for letter, _ in groupby(record.read_text()))
    assert events[::2].upper() == events[1::2]
    assert [each.exitcode for each in jobs] == [0] * 4


def test_a_training_alone_never_waits_for_its_work(card):
    gpu_sharing.claim({0: card}, 1)
    waits = []
    with gpu_turns.Turns(lambda: waits.append(1)) as turns:
        for _ in range(4):
            turns.take()
            time.sleep(0.03)
        assert locks.holder(card.turn)
    assert len(waits) == 1
    assert not locks.holder(card.turn)


def queue_a_timing(card):
    seat = card.seat(5)
    return [locks.acquire(m) for m in (seat, gpu_sharing.resting(seat), gpu_sharing.queued(seat))]


def suspend_holder(lock):
    [file] = lock.iterdir()
    os.utime(file, (0, time.time() - 20))


@pytest.mark.parametrize("end", ["is taken", "is suspended"])
def test_a_timing_goes_before_a_training(end, card):
    gpu_sharing.claim({0: card}, 1)
    *_, queued = queue_a_timing(card)
    with ThreadPoolExecutor(1) as pool, gpu_turns.Turns(lambda: None) as turns:
        training = pool.submit(turns.take)
        has_waited = not wait([training], 0.3).done
        queued.release() if end == "is taken" else suspend_holder(gpu_sharing.queued(card.seat(5)))
        training.result(30)
        assert has_waited
        assert locks.holder(card.turn)


def test_a_training_that_has_left_its_turn_keeps_a_timing_waiting(card):
    gpu_sharing.claim({0: card}, 2)
    turns = gpu_turns.Turns(lambda: None)
    turns.take()
    queue_a_timing(card)
    assert card.is_timing()
    turns.leave()
    assert not card.is_timing()


@pytest.mark.parametrize("held", ["turn", "next_in_line"])
def test_a_suspended_job_holds_up_no_training(held, card):
    gpu_sharing.claim({0: card}, 1)
    with locks.acquire(getattr(card, held)), gpu_turns.Turns(lambda: None) as turns:
        assert not locks.is_stalled(getattr(card, held))
        suspend_holder(getattr(card, held))
        turns.take()
        assert locks.holder(gpu_sharing.resting(card.seat(0)))


@pytest.mark.parametrize(("seats", "overlaps"), [(None, False), (1, True)])
def test_there_are_no_turns_on_a_whole_card_or_where_jobs_overlap(seats, overlaps, card):
    gpu_sharing.claim({0: gpu_sharing.Card(card.door, 8, overlaps_jobs=overlaps)}, seats)
    gpu_turns.Turns(lambda: pytest.fail("It waited for its work.")).take()
    assert not locks.holder(card.turn)
