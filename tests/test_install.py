"""ncl as it is installed, away from the checkout. These need the package index."""

import os
import shutil
import subprocess
import sys

import pytest
from experiments import call, summary
from support import ROOT

pytestmark = pytest.mark.slow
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
