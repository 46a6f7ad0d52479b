"""Jobs on GPUs, as locks: which may share a card, and when one is alone on it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
import torch
from experiments import tiny
from support import ROOT

from ncl.config.loading import load_config
from ncl.planning.plan import plan
from ncl.runtime import gpu_sharing, gpu_turns, hardware
from ncl.store import locks


@pytest.fixture
def cards(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_sharing, "_places", [])
    return {index: gpu_sharing.Card(tmp_path / f"gpu{index}", 2) for index in range(2)}


def arrive(cards, count):
    """As another process would: its card, or None if it would have to wait."""
    mine, gpu_sharing._places[:] = list(gpu_sharing._places), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_sharing.time, "sleep", lambda _: next(iter(())))
        try:
            return gpu_sharing.claim(cards, count)
        except StopIteration:
            return None
        finally:
            gpu_sharing._places[:] = mine


@pytest.mark.parametrize("whole", [None, 2, 3])
def test_large_jobs_take_a_card_each(cards, whole):
    assert [arrive(cards, count) for count in (whole, whole, whole, 1)] == [0, 1, None, None]


def test_small_jobs_spread_over_the_cards_until_the_seats_are_taken(cards):
    assert [arrive(cards, 1) for _ in range(5)] == [0, 1, 0, 1, None]


def test_nobody_joins_a_job_that_needs_the_whole_card(cards):
    assert [arrive(cards, count) for count in (1, None, None, 1, 1)] == [0, 1, None, 0, None]


def test_a_job_gets_all_the_seats_that_it_needs_or_none(cards):
    card = gpu_sharing.Card(cards[0].door, 8)
    assert [arrive({0: card}, count) for count in (5, 4, 2, 2, 1, 1)] == [0, None, 0, None, 0, None]
    assert len(card.occupied()) == 8


@pytest.mark.parametrize(("peak", "kept"), [(0, 1), (9e9, 3), (1e11, 6)])
def test_a_job_keeps_the_seats_that_it_was_measured_to_need(peak, kept, cards, monkeypatch):
    card = gpu_sharing.Card(cards[0].door, 8)
    gpu_sharing.claim({0: card}, 6)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda: peak)
    hardware.give_up_spare_seats()
    assert gpu_sharing.taken() == kept
    assert [arrive({0: card}, count) for count in (9 - kept, 8 - kept)] == [None, 0]


def test_a_card_with_one_seat_serves_one_job(cards):
    one = {0: gpu_sharing.Card(cards[0].door, 1)}
    assert [arrive(one, 1), arrive(one, 1), arrive({0: cards[0]}, 1)] == [0, None, None]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("other", ["leaves", "waits too"])
def test_a_timing_waits_for_the_others_and_keeps_newcomers_out(other, count, cards, monkeypatch):
    card, has_polled = gpu_sharing.Card(cards[0].door, 5), threading.Event()
    neighbour = locks.acquire(card.seat(0))
    gpu_sharing.claim({0: card}, count)
    sleep = gpu_sharing.time.sleep
    monkeypatch.setattr(
        gpu_sharing.time, "sleep", lambda seconds: (has_polled.set(), sleep(seconds))
    )

    def time_something():
        with gpu_turns.undisturbed():
            return has_polled.is_set(), gpu_sharing._enter(0, card, 1)

    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(time_something)
        assert has_polled.wait(30)
        assert not timing.done()
        if other == "leaves":
            neighbour.__exit__()
        else:
            locks.acquire(gpu_sharing.resting(card.seat(0)))
        assert timing.result(30) == (True, None)
    assert gpu_sharing._enter(0, card, 1)


def test_waiting_timings_are_all_taken_before_anyone_leaves_or_sits_down(cards, monkeypatch):
    card, has_timed = gpu_sharing.Card(cards[0].door, 3), threading.Event()
    gpu_sharing.claim({0: card}, 1)
    for mark in (card.seat(1), gpu_sharing.resting(card.seat(1))):
        locks.acquire(mark)
    neighbours_turn = locks.acquire(gpu_sharing.queued(card.seat(1)))

    def time_something():
        with gpu_turns.undisturbed():
            has_timed.set()

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(time_something)
        with neighbours_turn:
            assert has_timed.wait(30)
            assert not wait([job], 0.3).done
            assert gpu_sharing._enter(0, card, 1) is None
        job.result(30)
    assert gpu_sharing._enter(0, card, 1)


def test_a_waiting_timing_keeps_nobody_out_while_another_job_works(cards):
    card = gpu_sharing.Card(cards[0].door, 3)
    waiting = card.seat(1)
    for mark in (
        card.seat(0),
        waiting,
        gpu_sharing.resting(waiting),
        gpu_sharing.queued(waiting),
    ):
        locks.acquire(mark)
    assert gpu_sharing._enter(0, card, 1)


def most_seats(config):
    """By stage, of those that share a card."""
    found = {}
    for job in plan(config):
        if job.cost.gpu_seconds:
            found.setdefault(job.stage, []).append(hardware.seats_needed(job))
    return {stage: max(counts) for stage, counts in found.items() if None not in counts}


def shipped(name):
    return load_config([ROOT / "config" / f"{part}.yaml" for part in ("config", name)])


def test_only_jobs_of_known_size_share_a_card(here):
    single = dict.fromkeys(["dns", "prior", "posterior", "evaluate"], 1)
    assert most_seats(tiny(evaluation={"worth": True})) == single
    own = {"name": "own", "closure": f"{ROOT}/examples/my_closure.py:MyClosure"}
    assert most_seats(tiny(models=[own])) == {"dns": 1, "evaluate": 1}


def test_the_seats_hold_what_the_largest_jobs_were_measured_to_need(here):
    """A 1024³ DNS took 57 GB, and the paper's a-posteriori iteration at 256² 10.7 GB."""
    assert 5 * most_seats(shipped("paper_3d"))["dns"] > 57
    assert 10.7 < 5 * most_seats(shipped("paper_2d_fast"))["posterior"] < 80


def test_a_stated_number_of_jobs_seats_all_but_the_timings(here):
    stated = shipped("paper_3d").model_copy(update={"jobs_per_gpu": 2})
    assert most_seats(stated) == dict.fromkeys(["dns", "prior", "posterior", "evaluate"], 1)


def with_data(size):
    [job] = [job for job in plan(tiny()) if job.stage == "prior"][:1]
    (folder := job.input_folders("train")[0]).mkdir(parents=True)
    with (folder / "chunk").open("wb") as file:
        file.truncate(size)
    return job


def test_data_count_towards_the_seats(here):
    assert hardware.seats_needed(with_data(13 * 10**9)) == 4


@pytest.mark.parametrize(("free", "fits"), [(20e9, True), (10e9, False)])
def test_a_seated_job_holds_its_data_on_a_crowded_card(here, cards, monkeypatch, free, fits):
    job = with_data(13 * 10**9)
    gpu_sharing.claim({0: gpu_sharing.Card(cards[0].door, 16)}, hardware.seats_needed(job))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 80e9))
    assert (hardware.data_budget(SimpleNamespace(job=job), torch.device("cuda")) > 13e9) == fits


@pytest.mark.parametrize(
    ("error", "value", "seats", "overlaps"), [(0, 0, 16, False), (0, 1, 1, True), (1, 0, 1, False)]
)
def test_a_card_is_shared_only_if_the_driver_says_that_it_may_be(
    error, value, seats, overlaps, monkeypatch
):
    def answer(pointer, *_):
        pointer._obj.value = value
        return error

    driver, properties = SimpleNamespace(cuDeviceGetAttribute=answer), {"total_memory": 80e9}
    monkeypatch.setattr(hardware.ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a", **properties)
    )
    card = hardware._card(0, None)
    assert (card.seats, card.overlaps_jobs) == (seats, overlaps)


@pytest.mark.gpu
def test_a_real_card_has_seats_by_its_memory_unless_told():
    assert hardware._card(0, 1).seats == 1
    assert 1 <= hardware._card(0, None).seats <= 16


@pytest.mark.slow
def test_determinism_does_not_import_torchs_compiler_but_holds_for_it():
    code = """
import sys, torch
from ncl.runtime import hardware
from ncl.stages import posterior
from ncl.stages import prior
hardware.make_deterministic()
assert torch.are_deterministic_algorithms_enabled()
assert not torch.is_deterministic_algorithms_warn_only_enabled()
assert not {"torch._inductor", "torch._dynamo"} & set(sys.modules)
import torch._inductor.config
assert torch._inductor.config.deterministic
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
