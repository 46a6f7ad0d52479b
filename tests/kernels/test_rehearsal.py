"""A rehearsal compiles all that the work will launch, and changes none of its numbers."""

import threading
from contextlib import chdir

import pytest
import torch
from experiments import catch_up, numbers, tiny
from support import ROOT

import ncl
from ncl.kernels.compiler import rehearsal
from ncl.parts.loading import own_kinds
from ncl.runtime import hardware
from ncl.solver.stepping import make_stepper

jit = pytest.importorskip("triton.runtime.jit")


@pytest.fixture(autouse=True)
def allowed(seeded_and_exact, monkeypatch):
    monkeypatch.setattr(rehearsal, "_rehearsed", set())
    own_kinds.clear()
    hardware.allow_rehearsals()


def test_each_kernel_is_compiled_once_none_is_launched_and_an_error_is_left_for_later(monkeypatch):
    calls = []

    def record(function, *arguments, grid, warmup):
        calls.append((arguments[1:], warmup, threading.current_thread()))

    def work():
        for size, number in ((4, 0.5), (4, 0.7), (8, 0.5)):
            jit.JITFunction.run(work, torch.ones(size), size, number, grid=(size,), warmup=False)
        raise ArithmeticError

    monkeypatch.setattr(jit.JITFunction, "run", record)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
    rehearsal.rehearse(work, torch.device("cuda"))
    assert sorted(call[:2] for call in calls) == [((4, 0.5), True), ((8, 0.5), True)]
    assert threading.current_thread() not in [call[2] for call in calls]
    assert jit.JITFunction.run is record
    assert not rehearsal.is_running()


@pytest.mark.parametrize("name", ["cnn", f"{ROOT}/examples/my_closure.py:MyClosure"])
def test_there_is_none_once_code_of_a_users_is_loaded(name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    ncl.make_closure(name, ncl.NavierStokes(ncl.Grid((8, 8)), 1e-3))
    calls = []
    rehearsal.rehearse(lambda: calls.append(name), torch.device("cuda"))
    assert len(calls) == (name == "cnn")


@pytest.mark.gpu
def test_a_stepper_compiles_nothing_after_it(monkeypatch):
    from triton import knobs

    flow, threads = ncl.NavierStokes(ncl.Grid((38, 22)), 1e-3), []
    les = ncl.LES(flow, ncl.make_closure("cnn", flow).cuda())
    u = ncl.random_field(flow.grid, peak_wavenumber=4).cuda()
    assert ncl.kernels.path_name(u) == "triton"
    hook = lambda **_: threads.append(threading.current_thread())  # noqa: E731
    monkeypatch.setattr(knobs.runtime, "jit_cache_hook", hook)
    make_stepper(les, u).advance(1e-4, 8)
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.gpu
def test_an_experiment_has_the_same_bits_with_and_without(tmp_path, monkeypatch):
    def found(name):
        (folder := tmp_path / name).mkdir()
        with chdir(folder):
            catch_up(tiny(device="cuda"))
        return numbers(folder, "t")

    rehearsed = found("with")
    assert rehearsal._rehearsed
    own_kinds.add("mine.py:Mine")
    rehearsal._rehearsed.clear()
    assert found("without") == rehearsed
    assert not rehearsal._rehearsed
