"""One job runs once, also where `flock` excludes only within a node, or nobody at all."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from experiments import catch_up, numbers, tiny

from benchmarks.disturbing import forked
from benchmarks.measuring import child_environment
from ncl.errors import InputError
from ncl.pipeline.experiment import Experiment
from ncl.runtime import runner
from ncl.stages import dns
from ncl.store import files, locks
from ncl.store.artifact import Artifact
from ncl.store.files import write_bytes
from ncl.store.ledger import Damaged, keeping_ledger

HOLDER = """
import sys, time
from pathlib import Path
from ncl.store import locks
locks.LEASE_SECONDS = 1
if sys.argv[1] == "another node":
    locks._machine = lambda: "another"
lock = locks.acquire(Path("holder"))
print(flush=True)
time.sleep(60)
"""


@pytest.fixture(params=["local to a node", "without effect", "unsupported"])
def weak_flock(request, monkeypatch):
    """Each thread stands for a node."""

    def flock(file, operation):
        if request.param == "unsupported":
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        if request.param == "local to a node":
            file = file if isinstance(file, int) else file.fileno()
            if (place := (threading.get_ident(), os.fstat(file).st_ino)) in held:
                raise BlockingIOError
            if operation & fcntl.LOCK_EX:
                held[place] = os.dup(file)  # So that no later file gets this inode.

    held = {}
    monkeypatch.setattr(fcntl, "flock", flock)
    if request.param == "local to a node":
        monkeypatch.setattr(locks, "_machine", lambda: str(threading.get_ident()))
    yield
    for descriptor in held.values():
        os.close(descriptor)


def test_two_runs_of_one_dns_compute_it_once(weak_flock, tiny_results, here, caplog):
    job, runs = Experiment(tiny()).jobs[0], []

    def stage(context):
        runs.append(context)
        deadline = time.monotonic() + 30
        while len(runs) == 1 and "Waiting for process" not in caplog.text:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        dns.run(context)

    with ThreadPoolExecutor(2) as nodes:
        list(nodes.map(lambda _: runner.run(stage, job), range(2)))
    assert len(runs) == 1
    assert numbers(here, "t").items() <= numbers(tiny_results.parent, "t").items()


def test_a_lock_has_one_holder_among_many_bidders(weak_flock, here):
    inside, crowds = [], []

    def work(node):
        for _ in range(10):
            while not (lock := locks.acquire(here / "holder")):
                time.sleep(0.001)
            with lock:
                inside.append(node)
                time.sleep(0.002)
                crowds.append(len(inside))
                inside.remove(node)

    with ThreadPoolExecutor(4) as nodes:
        list(nodes.map(work, range(4)))
    assert crowds == 40 * [1]
    assert not list(here.iterdir())


@pytest.mark.parametrize("node", ["this node", "another node"])
def test_a_lock_lasts_while_its_holder_lives_and_is_freed_after_kill_9(node, here, monkeypatch):
    command = [sys.executable, "-c", HOLDER, node]
    with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            if node == "another node":
                monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
                time.sleep(2)
            assert locks.acquire(here / "holder") is None
            assert f"process {process.pid} on " in locks.holder(here / "holder")
        finally:
            process.kill()
    if node == "another node":
        time.sleep(1.6)
    with locks.acquire(here / "holder"):
        assert f"process {os.getpid()} on " in locks.holder(here / "holder")


def test_a_job_whose_lock_was_taken_over_publishes_nothing(here):
    job = Experiment(tiny()).jobs[0]

    def stage(context):
        write_bytes(context.output / "result", b"late")
        next(job.artifact().lock.iterdir()).unlink()

    with pytest.raises(InputError, match="taken over"):
        runner.run(stage, job)
    assert not job.output.exists()


def draft(artifact, content, then=lambda path: None):
    with keeping_ledger(artifact.draft) as ledger:
        write_bytes(artifact.draft / "u", content)
    then(artifact.draft / "u")
    artifact.seal({}, ledger)


def test_a_current_output_is_never_replaced(here):
    artifact = Artifact(here / "results", "dns/a")
    for content in (b"good", b"stub"):
        draft(artifact, content)
        artifact.publish()
    assert (artifact.output / "u").read_bytes() == b"good"


@pytest.mark.parametrize("meddle", [os.unlink, lambda path: path.write_bytes(b"stub")])
def test_a_draft_that_another_process_has_changed_is_not_published(meddle, here):
    artifact = Artifact(here / "results", "dns/a")
    with pytest.raises(Damaged, match="output/u is"):
        draft(artifact, b"good", meddle)
    with pytest.raises(Damaged, match="output/u is"):
        artifact.publish()
    assert not artifact.output.exists()


@pytest.fixture
def windows(monkeypatch):
    """Refuses to rename what is open or mapped, or a folder that holds such a file."""

    def refusing(rename):
        def refuse_or_rename(source, target, **options):
            process, places = psutil.Process(), [Path(path).absolute() for path in (source, target)]
            in_use = [file.path for file in process.open_files()]
            if places[0].is_dir():
                maps = Path("/proc/self/maps").read_text().splitlines()
                in_use += [line.split()[-1] for line in maps if str(places[0]) in line]
            if any(Path(file).is_relative_to(place) for file in in_use for place in places):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(source))
            rename(source, target, **options)

        return refuse_or_rename

    if sys.platform != "linux":
        pytest.skip("reads /proc")
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(files, "_RENAME_PAUSES", (0.01,))


def test_an_experiment_runs_where_open_files_block_a_rename(tiny_results, windows, here):
    with Experiment(tiny()).claim():
        catch_up(tiny(checkpoint_seconds=0))
        with pytest.raises(InputError, match="already running"):
            Experiment(tiny()).claim()
    assert numbers(here, "t") == numbers(tiny_results.parent, "t")


def test_a_lock_has_one_holder_where_open_files_block_a_rename(windows, here):
    test_a_lock_has_one_holder_among_many_bidders(None, here)


@pytest.mark.parametrize("denials", [1, 4, 100])
def test_a_bid_outlasts_holders_that_come_and_go_but_not_a_lasting_denial(
    denials, here, monkeypatch
):
    left = iter(range(denials))

    def rename(source, target):
        if next(left, None) is not None:
            raise PermissionError("denied")
        os.rename(source, target)

    monkeypatch.setattr(locks, "rename", rename)
    if denials == 100:
        with pytest.raises(PermissionError, match="denied"):
            locks.acquire(here / "holder")
    else:
        with locks.acquire(here / "holder"):
            assert locks.holder(here / "holder")


def test_a_result_that_someone_reads_is_replaced_and_a_blocked_draft_is_kept(windows, here):
    old = Artifact(here / "results", "dns/a")
    draft(old, b"old")
    old.publish()
    old.outdate()
    new = Artifact(here / "results", "dns/a")
    draft(new, b"new")
    with (old.output / "u").open():
        with (new.draft / "u").open(), pytest.raises(OSError, match="has a file open"):
            new.publish()
        assert new.is_sealed()
        new.publish()
    assert new.is_current()
    assert (new.output / "u").read_bytes() == b"new"


def test_a_rename_waits_for_a_reader_that_soon_leaves(windows, here, monkeypatch):
    write_bytes(here / "table", b"old")
    with (here / "table").open() as reader:
        monkeypatch.setattr(files.time, "sleep", lambda _: reader.close())
        write_bytes(here / "table", b"new")
    assert (here / "table").read_bytes() == b"new"


@pytest.mark.parametrize("dies", [False, True])
def test_just_after_its_rename_a_lock_is_held_unless_its_holder_is_killed(dies, here, monkeypatch):
    hold, rivals = locks._hold, []

    def hold_after_a_rival(*arguments, **options):
        monkeypatch.setattr(locks, "_hold", hold)
        if dies:
            os._exit(0)
        rivals.append(locks.acquire(here / "holder"))
        return hold(*arguments, **options)

    monkeypatch.setattr(locks, "_hold", hold_after_a_rival)
    if dies:
        forked(lambda: locks.acquire(here / "holder"))
        assert len(list((here / "holder").iterdir())) == 1
        monkeypatch.setattr(locks, "_hold", hold)
    with locks.acquire(here / "holder"):
        assert rivals == ([] if dies else [None])


@pytest.mark.parametrize("machine", ["this", "another", "unstated"])
def test_a_lock_of_an_earlier_release_is_respected_and_freed(machine, here):
    """Those have no stand-in."""
    prefix = {"this": locks._machine(), "another": "another", "unstated": ""}[machine]
    (here / "holder").mkdir()
    path = here / "holder" / f"{prefix}@12@node@{32 * 'a'}"
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert locks.holder(here / "holder") == "process 12 on node"
        assert locks.acquire(here / "holder") is None
    if machine != "this":
        os.utime(path, (0, 0))
    with locks.acquire(here / "holder"):
        assert not path.exists()
