"""Jobs on GPUs, as locks: which may share a card, and when one is alone on it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from experiments import tiny
from support import ROOT

from ncl.config.loading import load_config
from ncl.pipeline.plan import plan
from ncl.stages import hardware, seats
from ncl.store import locks


@pytest.fixture
def cards(tmp_path, monkeypatch):
    monkeypatch.setattr(seats, "_places", [])
    return {index: seats.Card(tmp_path / f"gpu{index}", 2) for index in range(2)}


def arrive(cards, is_small):
    """As another process would: its card, or None if it would have to wait."""
    mine, seats._places[:] = list(seats._places), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seats.time, "sleep", lambda _: next(iter(())))
        try:
            return seats.claim(cards, is_small)
        except StopIteration:
            return None
        finally:
            seats._places[:] = mine


def test_large_jobs_take_a_card_each(cards):
    assert [arrive(cards, is_small) for is_small in (False, False, False, True)] == [
        0,
        1,
        None,
        None,
    ]


def test_small_jobs_spread_over_the_cards_until_the_seats_are_taken(cards):
    assert [arrive(cards, True) for _ in range(5)] == [0, 1, 0, 1, None]


def test_small_and_large_jobs_never_meet(cards):
    order = (True, False, False, True, True)
    assert [arrive(cards, is_small) for is_small in order] == [0, 1, None, 0, None]


def test_a_card_with_one_seat_serves_one_job(cards):
    one = {0: seats.Card(cards[0].door, 1)}
    assert [arrive(one, True), arrive(one, True), arrive({0: cards[0]}, True)] == [0, None, None]


@pytest.mark.parametrize("other", ["leaves", "waits too"])
def test_a_timing_waits_for_the_others_and_keeps_newcomers_out(other, cards, monkeypatch):
    card, has_polled = seats.Card(cards[0].door, 3), threading.Event()
    neighbour = locks.acquire(card.seat(0))
    seats.claim({0: card}, True)
    sleep = seats.time.sleep
    monkeypatch.setattr(seats.time, "sleep", lambda seconds: (has_polled.set(), sleep(seconds)))

    def time_something():
        with seats.undisturbed():
            return has_polled.is_set(), seats._enter(0, card, True)

    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(time_something)
        assert has_polled.wait(30)
        assert not timing.done()
        if other == "leaves":
            neighbour.__exit__()
        else:
            locks.acquire(seats._resting(card.seat(0)))
        assert timing.result(30) == (True, None)
    assert seats._enter(0, card, True)


def test_waiting_timings_are_all_taken_before_anyone_leaves_or_sits_down(cards, monkeypatch):
    card, has_timed = seats.Card(cards[0].door, 3), threading.Event()
    seats.claim({0: card}, True)
    for mark in (card.seat(1), seats._resting(card.seat(1))):
        locks.acquire(mark)
    neighbours_turn = locks.acquire(seats._queued(card.seat(1)))

    def time_something():
        with seats.undisturbed():
            has_timed.set()

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(time_something)
        with neighbours_turn:
            assert has_timed.wait(30)
            assert not wait([job], 0.3).done
            assert seats._enter(0, card, True) is None
        job.result(30)
    assert seats._enter(0, card, True)


def test_a_waiting_timing_keeps_nobody_out_while_another_job_works(cards):
    card = seats.Card(cards[0].door, 3)
    waiting = card.seat(1)
    for mark in (card.seat(0), waiting, seats._resting(waiting), seats._queued(waiting)):
        locks.acquire(mark)
    assert seats._enter(0, card, True)


def small_stages(config):
    on_gpu = (job for job in plan(config) if job.cost.gpu_seconds)
    return {job.stage for job in on_gpu if hardware.shares_its_card(job)}


def test_only_short_jobs_of_known_size_are_small(here):
    assert small_stages(tiny(evaluation={"worth": True})) == {
        "dns",
        "prior",
        "posterior",
        "evaluate",
    }
    own = {"name": "own", "closure": f"{ROOT}/examples/my_closure.py:MyClosure"}
    assert small_stages(tiny(models=[own])) == {"dns", "evaluate"}
    paper = load_config([ROOT / "config" / f"{name}.yaml" for name in ("config", "paper_3d")])
    assert small_stages(paper).isdisjoint({"dns", "prior", "worth"})


def test_a_stated_number_of_jobs_seats_all_but_the_timings(here):
    paper = load_config([ROOT / "config" / f"{name}.yaml" for name in ("config", "paper_3d")])
    stated = paper.model_copy(update={"jobs_per_gpu": 2})
    assert small_stages(stated) == {"dns", "prior", "posterior", "evaluate"}


def test_large_data_make_a_job_large(here):
    [job] = [job for job in plan(tiny()) if job.stage == "prior"][:1]
    (folder := job.input_folders("train")[0]).mkdir(parents=True)
    with (folder / "chunk").open("wb") as file:
        file.truncate(3 * 10**9)
    assert not hardware.shares_its_card(job)


@pytest.mark.gpu
def test_a_real_card_has_seats_by_its_memory_unless_told():
    assert hardware._card(0, 1).seats == 1
    assert 1 <= hardware._card(0, None).seats <= 16


@pytest.mark.slow
def test_determinism_does_not_import_torchs_compiler_but_holds_for_it():
    code = """
import sys, torch
from ncl.stages import hardware, posterior, prior
hardware.make_deterministic()
assert torch.are_deterministic_algorithms_enabled()
assert not torch.is_deterministic_algorithms_warn_only_enabled()
assert not {"torch._inductor", "torch._dynamo"} & set(sys.modules)
import torch._inductor.config
assert torch._inductor.config.deterministic
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
