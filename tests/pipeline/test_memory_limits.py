"""The memory that a scheduler, a container or a shell grants on a large machine."""

import os
import resource
from types import SimpleNamespace

import psutil
import pytest
import torch

from ncl.pipeline import memory, resources
from ncl.runtime import hardware

NODE, GIB = 512e9, 2**30


@pytest.fixture(autouse=True)
def large_node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=NODE, available=NODE)
    )
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)


def budget():
    job = SimpleNamespace(runtime=SimpleNamespace(data_cache_gb=None))
    return hardware.data_budget(SimpleNamespace(job=job), torch.device("cpu"))


@pytest.mark.parametrize(
    ("variables", "granted"),
    [
        ({}, NODE),
        ({"MEM_PER_NODE": "0"}, NODE),
        ({"MEM_PER_NODE": "4096", "CPUS_ON_NODE": "8"}, 4 * GIB),
        ({"MEM_PER_CPU": "1024", "CPUS_ON_NODE": "8", "GPUS_ON_NODE": "2"}, 8 * GIB),
        ({"MEM_PER_GPU": "3072", "CPUS_ON_NODE": "8", "GPUS_ON_NODE": "2"}, 6 * GIB),
    ],
)
def test_slurms_grant_bounds_the_data_also_once_its_variables_are_dropped(variables, granted):
    os.environ.update({f"SLURM_{name}": value for name, value in variables.items()})
    assert budget() == granted / 4
    memory.pass_on_slurm_limit()
    for name in variables:
        del os.environ[f"SLURM_{name}"]
    assert budget() == granted / 4


@pytest.mark.parametrize(
    ("membership", "files", "granted"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": GIB}, GIB),
        ("0::/job/step", {"job/memory.high": GIB, "job/memory.max": 2 * GIB}, GIB),
        ("0::/job", {"job/memory.max": "max", "other/memory.max": GIB}, NODE),
        ("0::/", {"memory.max": GIB}, GIB),
        ("5:cpu:/a\n4:memory:/job/step", {"memory/job/memory.limit_in_bytes": GIB}, GIB),
        ("4:memory:/seen/from/the/host", {"memory/memory.limit_in_bytes": GIB}, GIB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, NODE),
    ],
)
def test_the_lowest_limit_of_the_groups_above_a_job_counts(membership, files, granted, tmp_path):
    (tmp_path / "memberships").write_text(f"{membership}\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert budget() == granted / 4


def test_a_limit_on_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (8 * GIB, resource.RLIM_INFINITY))
    assert budget() == 2 * GIB


@pytest.mark.parametrize(("extra", "is_kept"), [("--mem-per-gpu=9G", False), ("--nice", True)])
def test_memory_is_asked_for_once(extra, is_kept):
    asked = resources.one_memory_request({"mem_mb": 3000, "slurm_extra": extra})
    assert ("mem_mb" in asked) == is_kept
