import shutil
import tempfile
from contextlib import chdir

import pytest
import torch
from experiments import catch_up, tiny
from matplotlib.figure import Figure

from benchmarks.faults import sketch
from ncl.kernels.compiler import rehearsal
from ncl.kernels.layers import fallback

pytest.register_assert_rewrite("comparing")
# Tests run in several processes at once.
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def seeded_and_exact():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.use_deterministic_algorithms(False)
    rehearsal.allow_while(lambda: False)


@pytest.fixture(autouse=True)
def no_silent_fallback():
    """A broken kernel would otherwise pass, by comparing the reference with itself."""
    yield
    failed = set(fallback.abandoned)
    fallback.abandoned.clear()
    assert not failed


@pytest.fixture
def sketched(monkeypatch):
    """Figures without axes, which take most of a report's time."""
    monkeypatch.setattr(Figure, "savefig", sketch)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture
def cached(shared_folder, monkeypatch):
    """A folder whose results tests share, so that the smoke DNS runs once."""
    monkeypatch.chdir(shared_folder)
    return shared_folder


@pytest.fixture(scope="session")
def tiny_results(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tiny")):
        catch_up(tiny())
    return folder / "results"


@pytest.fixture
def evaluated(tiny_results, here):
    """A copy of the `tiny` experiment with all but its report, in the current folder."""
    return shutil.copytree(tiny_results, here / "results", symlinks=True)


@pytest.fixture(autouse=True, scope="session")
def own_gpu_locks(tmp_path_factory):
    """Stages that run in this process keep their GPU's lock, which must not block other tests."""
    tempfile.tempdir = str(tmp_path_factory.mktemp("temporary"))
