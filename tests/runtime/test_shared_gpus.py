"""Cards that other programs use, and cards that torch has no kernels for."""

import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from experiments import compute, smoke

from benchmarks.measuring import child_environment
from ncl.errors import InputError
from ncl.runtime import gpu_sharing, gpus, hardware
from ncl.store.files import read_json

GB = 1e9
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


class WaitsOnError(Exception):
    pass


class Machine:
    """Cards of 80 GB, and a clock on which each look at them takes a second."""

    def __init__(self, folder):
        self.folder, self.now, self.used, self.patience = folder, 0, [], 10

    def sleep(self, _):
        self.now += 1
        if self.now >= self._gives_up:
            raise WaitsOnError

    def cards(self, stated):
        return {
            index: gpu_sharing.Card(
                self.folder / f"gpu{index}",
                stated or 16,
                80 * GB,
                lambda index=index: self.used[index] * GB,
                is_vouched_for=bool(stated),
            )
            for index in range(len(self.used))
        }

    def arrive(self, count, least=5, stated=None):
        """The card that a new job gets, or None if it waits."""
        self._gives_up = self.now + self.patience
        with suppress(WaitsOnError):
            gpu_sharing.claim(self.cards(stated), count, least * GB)
            self.place = gpu_sharing._places.pop()
            return self.place.gpu


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    clock = SimpleNamespace(monotonic=lambda: machine.now, sleep=machine.sleep)
    monkeypatch.setattr(gpu_sharing, "time", clock)
    monkeypatch.setattr(gpu_sharing, "_places", [])
    return machine


@pytest.mark.parametrize(("count", "stated"), [(1, None), (2, None), (None, None), (1, 4)])
@pytest.mark.parametrize("full", [0, 1])
def test_a_job_passes_over_a_card_that_another_user_has_filled(machine, full, count, stated):
    machine.used = [79.5 if index == full else 0 for index in range(2)]
    assert machine.arrive(count, stated=stated) == 1 - full


def test_jobs_that_have_not_yet_taken_their_memory_share_only_what_others_leave(machine):
    machine.used = [58]
    assert [machine.arrive(1) for _ in range(5)] == [0, 0, 0, 0, None]


@pytest.mark.parametrize(("others", "jobs"), [(0, 8), (38, 4)])
def test_seated_jobs_are_not_counted_twice(machine, others, jobs, caplog):
    machine.used = [others]
    for _ in range(jobs):
        assert machine.arrive(2) == 0
        machine.used[0] += 9.5
    assert machine.arrive(2) is None
    assert not caplog.text


def test_a_stated_number_of_jobs_holds_beside_a_desktop_whatever_they_take(machine):
    machine.used = [1]
    assert machine.arrive(1, stated=2) == 0
    machine.used[0] += 60
    assert [machine.arrive(1, stated=2) for _ in range(2)] == [0, None]


def test_a_user_who_comes_later_is_noticed_and_so_is_one_who_leaves(machine):
    machine.used = [0]
    assert machine.arrive(1) == 0
    machine.used = [78]
    assert machine.arrive(1) is None
    machine.used = [4]
    assert machine.arrive(12) == 0


def test_a_large_job_waits_for_ncls_own_card_rather_than_take_a_half_filled_one(machine, caplog):
    machine.used = [35, 0]
    assert machine.arrive(None) == 1
    first, machine.used[1] = machine.place, 75
    assert machine.arrive(None) is None
    for lock in first.held:
        lock.release()
    machine.used[1] = 0
    assert machine.arrive(None) == 1
    assert not caplog.text


def test_where_no_card_is_empty_a_job_makes_do_and_says_so(machine, caplog):
    machine.used = [60, 30]
    assert machine.arrive(None, least=10) == 1
    assert "Sharing GPU 1: other programs leave only 20 GB on GPU 0, 50 GB on GPU 1" in caplog.text


def test_a_job_that_waits_for_another_user_keeps_saying_why(machine, caplog, monkeypatch):
    monkeypatch.setattr(gpu_sharing, "_REMINDER_SECONDS", 4)
    machine.used = [70]
    assert machine.arrive(4, least=12) is None
    said = "Waiting for 12 GB of GPU memory: other programs leave only 10 GB on GPU 0."
    assert [(r.levelname, r.message) for r in caplog.records] == 2 * [("WARNING", said)]
    machine.used = [0]
    assert machine.arrive(4, least=12) == 0


def test_a_job_larger_than_the_card_does_not_wait_for_memory_that_cannot_come(machine):
    machine.used = [1]
    assert machine.arrive(40, least=100) == 0


@pytest.mark.parametrize(("bound", "least"), [(1, 7), (20, 40), (57, 57)])
def test_a_job_makes_do_with_half_a_card_unless_it_is_known_to_need_more(bound, least):
    job = SimpleNamespace(cost=SimpleNamespace(memory=bound * GB))
    assert hardware._least_memory(job, 80 * GB) == least * GB


@pytest.mark.parametrize("kind", ["GPU", "MIG"])
def test_the_driver_is_asked_for_a_card_by_its_uuid(kind, monkeypatch):
    def fill(handle, memory):
        memory._obj.total, memory._obj.free, memory._obj.used = (n * 10**9 for n in (81, 50, 31))
        return 0

    nvml = SimpleNamespace(
        nvmlDeviceGetHandleByUUID=lambda name, _: int(name != f"{kind}-abc".encode()),
        nvmlDeviceGetMemoryInfo=fill,
    )
    card = SimpleNamespace(uuid="abc", total_memory=80 * GB)
    monkeypatch.setattr(gpus, "_nvml", lambda: nvml)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert gpus.used_memory(0) == 30 * GB


@pytest.fixture
def install(monkeypatch):
    """Pretends a torch with these builds, and cards of these compute capabilities."""

    def install(builds, *versions):
        cards = [SimpleNamespace(name="card", major=v // 10, minor=v % 10) for v in versions]
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        hardware.unusable_gpu.cache_clear()

    yield install
    hardware.unusable_gpu.cache_clear()


@pytest.mark.parametrize(
    ("builds", "served"),
    [
        (CUDA_13, [75, 80, 89, 90, 100, 103, 120]),
        (["sm_60", "sm_70", "sm_86"], [61, 70, 75, 89]),
        (["sm_80", "compute_90"], [80, 89, 90, 100, 103, 120, 130]),
        (["sm_90a", "sm_100a", "compute_90a"], [90, 100]),
        (["compute_100f"], [100, 103]),
    ],
)
def test_only_cards_that_torch_has_kernels_for_are_used(builds, served, install):
    versions = [61, 70, 75, 80, 89, 90, 100, 103, 120, 130]
    install(builds, *versions)
    for request in ("auto", "cuda"):
        assert [versions[index] for index in hardware.usable_gpus(request)] == served
    assert hardware.unusable_gpu() is None
    install(builds, served[0], 52)
    with pytest.raises(InputError, match=r"cuda:1 was asked for.*no kernels"):
        hardware.usable_gpus("cuda:1")


def test_a_v100_is_named_and_its_job_runs_on_the_cpu(install, here, caplog):
    install(CUDA_13, 70)
    config = smoke(device="auto", models=[], dns={"trajectories": {"train": 0, "valid": 0}})
    [job] = compute(config, "dns").up_to("dns")
    record = read_json(job.output / "record.json")
    assert record["device"].startswith("cpu")
    assert "no kernels for the card (sm_70), only for sm_75" in record["unused_gpu"]
    assert "on the CPU" in caplog.text
    with pytest.raises(InputError, match=r"device: cuda was asked for.*no kernels"):
        hardware.usable_gpus("cuda")


NEWCOMER = """
import ctypes, logging, sys, tempfile
import torch
from ncl.runtime import gpus
from ncl.runtime import hardware
from ncl.runtime import gpu_sharing

logging.basicConfig(stream=sys.stdout, format="%(message)s")
tempfile.tempdir = sys.argv[1]
cards = {index: hardware._card(index, None) for index in hardware.usable_gpus("cuda:0")}
print(gpus.used_memory(0), flush=True)
gpu_sharing.claim(cards, 2, 10e9)
for index in range(torch.cuda.device_count()):
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
    assert state(index, ctypes.byref(flags), ctypes.byref(is_active)) == 0
    assert not is_active.value, f"a context was made on card {index}"
print("Seated with", gpu_sharing.taken(), flush=True)
"""


@pytest.mark.gpu
def test_a_job_waits_without_a_context_until_a_real_card_is_cleared(tmp_path):
    """This process is the other user."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(0)
    if free < 20 * GB:
        pytest.skip("needs 20 GB of free GPU memory")
    filling = torch.empty(int(free - 4 * GB), dtype=torch.uint8, device="cuda:0")
    truth = total - torch.cuda.mem_get_info(0)[0]
    words = [sys.executable, "-c", NEWCOMER, str(tmp_path)]
    options = {"env": child_environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **options) as job:
        try:
            assert float(job.stdout.readline()) == pytest.approx(truth, abs=GB)
            assert job.stdout.readline().startswith("Waiting for 10 GB of GPU memory")
            del filling
            torch.cuda.empty_cache()
            assert job.communicate(timeout=60)[0] == "Seated with 2\n"
        finally:
            job.kill()
    assert job.returncode == 0
