"""ncl as it is installed, away from the checkout. These need the package index."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from experiments import call, summary, write_config
from support import ROOT

from ncl.store.weights import shipped

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted edits count too."""
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "--message", "Copy"]):
        call(["git", *words], folder)
    return folder


def test_the_wheel_runs_away_from_the_checkout(repository, tmp_path):
    """It borrows the dependencies of this Python, so only the build backend is downloaded."""
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    call([*pip, "wheel", "--no-deps", repository], tmp_path, env=CLEAN)
    [wheel] = tmp_path.glob("*.whl")
    venv, study = tmp_path / "venv", tmp_path / "study"
    python, ncl = venv / "bin" / "python", venv / "bin" / "ncl"
    call([sys.executable, "-m", "venv", "--without-pip", venv], tmp_path, env=CLEAN)
    call([*pip, "--python", python, "install", "--no-deps", wheel], tmp_path, env=CLEAN)
    # Python does not read the `.pth` files of a folder that is added so, such as the checkout's.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    call([ncl, "init", study], tmp_path, env=CLEAN)
    config = write_config(study, models=[], dns={"trajectories": {"train": 0, "valid": 0}})
    call([ncl, "run", "--configfile", config], study, env=CLEAN)
    assert [row["model"] for row in summary(study)] == ["none"]
    assert "Ranking" in (study / "results" / "smoke" / "report.html").read_text()
    listing = "from ncl.store.weights import shipped; print(*shipped().values(), sep='\\n')"
    weights = [Path(line) for line in call([python, "-c", listing], study, env=CLEAN).splitlines()]
    assert all(file.is_relative_to(packages) for file in weights)
    assert [file.read_bytes() for file in weights] == [f.read_bytes() for f in shipped().values()]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_ncl_runs_in_any_folder(source, repository, tmp_path):
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        call([sys.executable, "-m", "build", "--outdir", tmp_path], repository, env=CLEAN)
        [package] = tmp_path.glob("*.whl")
    call([sys.executable, "-m", "venv", "venv"], tmp_path, env=CLEAN)
    programs, pins = tmp_path / "venv" / "bin", ROOT / "constraints.txt"
    call([programs / "pip", "install", "--no-compile", "-c", pins, package], tmp_path, env=CLEAN)

    call([programs / "ncl", "init", "study"], tmp_path, env=CLEAN)
    study = tmp_path / "study"
    call([programs / "ncl", "run", "--configfile", "config/smoke.yaml"], study, env=CLEAN)
    assert len(summary(study)) >= 4
    assert "The store holds" in call([programs / "ncl", "status"], study, env=CLEAN)
    load = "import ncl; print(type(ncl.load_pretrained('stress_2d_64')).__name__)"
    assert "Stress" in call([programs / "python", "-c", load], study, env=CLEAN)
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_the_conda_environment_runs_the_smoke_workflow(repository, tmp_path):
    prefix = ["--prefix", tmp_path / "env"]
    call(
        ["micromamba", "create", "--yes", *prefix, "--file", "environment.yml"],
        repository,
        env=CLEAN,
    )
    smoke = ["snakemake", "--cores", "2", "--configfile", "config/smoke.yaml"]
    call(["micromamba", "run", *prefix, *smoke], repository, env=CLEAN)
    assert len(summary(repository)) >= 4
    shutil.rmtree(tmp_path / "env")
