"""Converts outside data to ncl's trajectories. Either all of them arrive, or none."""

import re
import resource
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from xarray import Dataset

from ncl.config.importing import ImportSettings
from ncl.config.loading import validate
from ncl.data.importing.arrays import Container
from ncl.data.importing.containers import OTHER_LAYOUTS, blaming, from_datasets, open_container
from ncl.data.importing.gathering import with_components_merged, with_steps_stacked
from ncl.data.importing.inference import settle
from ncl.data.importing.reading import Reading
from ncl.data.importing.recordings import find_recordings
from ncl.data.importing.trajectory_source import Series
from ncl.errors import InputError
from ncl.store.files import readable_size
from ncl.store.layout import read_header
from ncl.store.outside import true_fingerprint


def _readings(container: Container, flags: ImportSettings) -> Iterator[Reading]:
    with blaming(container.paths, OTHER_LAYOUTS):
        recordings = find_recordings(container, flags)
    for recording in recordings:
        place = [f"in {recording.name} (--variable can name another)"] if recordings[1:] else []
        with blaming([*container.paths, *place], OTHER_LAYOUTS + recording.suspicion()):
            yield settle(recording, flags)


def _named_series(readings: list[Reading], is_joined: bool) -> dict[str, Series]:
    by_name: dict[str, list[Series]] = {}
    for parts in [readings] if is_joined else [[reading] for reading in readings]:
        # The files of a flow's components are named for the words that they share.
        stems = [re.findall("[_-]?[^_-]*", p.resolve().stem) for p in parts[0].recording.paths]
        stem = "".join(word for word in stems[0] if all(word in s for s in stems)) or "data"
        samples = range(parts[0].size("sample"))
        by_name.setdefault(stem, []).extend(Series(parts, sample) for sample in samples)
    return {
        f"{stem}.zarr" if len(found) == 1 else f"{stem}_{index}.zarr": series
        for stem, found in by_name.items()
        for index, series in enumerate(found)
    }


def _fingerprint(store: Path) -> str | None:
    try:
        return true_fingerprint(read_header(store))
    except (InputError, KeyError):
        return None


def _import(containers: list[Container], folder: Path, flags: ImportSettings) -> list[Path]:
    """Writes a store per trajectory into `folder`, and prints an account of each."""
    readings = [reading for container in containers for reading in _readings(container, flags)]
    found, accounts = _named_series(readings, flags.join), []
    needed, free = sum(series.size for series in found.values()), shutil.disk_usage(folder).free
    if needed > free:
        sizes = f"{readable_size(needed)}, and {folder} has {readable_size(free)} free"
        raise InputError(f"the import needs {sizes}.")
    with tempfile.TemporaryDirectory(".partial", ".", folder) as drafts:
        for name, series in found.items():
            draft, store = Path(drafts, name), folder / name
            accounts.append("\n  ".join([str(store), *series.write(draft)]))
            if store.exists() and _fingerprint(store) != _fingerprint(draft):
                raise InputError(f"{store} holds other data. Remove it, or change --out.")
        for name in found:
            if not (folder / name).exists():
                Path(drafts, name).rename(folder / name)
    print("\n".join(accounts))
    return [folder / name for name in found]


def import_files(files: Sequence[Path], folder: Path, flags: ImportSettings) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Every file stays open, and a file per snapshot soon passes the usual soft limit.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        containers = []
        for path in files:
            with blaming([path]):
                opened = open_container(path, folder, stack)
                arrays = with_steps_stacked(opened.arrays)
            containers.append(replace(opened, arrays=arrays, paths=(path,)))
        _import(with_components_merged(containers, flags.variable), folder, flags)


def import_data(
    dataset: Dataset | Sequence[Dataset], out: str | Path, *, name: str = "data", **flags: Any
) -> list[Path]:
    """Does for an `xarray.Dataset` what `ncl import` does for a file, and returns its stores.

    Name the components `u`, `v` and `w`, and the axes `time`, `x`, `y` and `z`. The dataset is read
    a few snapshots at a time, so it may be larger than memory. A list of datasets counts as several
    files. The store is `<out>/<name>.zarr`.

    The flags are those of the command, as Python values: `save_interval=0.1`, `axes=("time", "x",
    "y")`, `forcing=(1, 4, 0.1)` or `forcing={"kind": "linear", "options": {"rate": 0.1}}`.
    """
    datasets = dataset if isinstance(dataset, Sequence) else [dataset]
    if not datasets or not all(isinstance(each, Dataset) for each in datasets):
        raise InputError("import_data takes an xarray.Dataset, or a list of them.")
    settings, paths = validate(ImportSettings, flags), (Path(f"{name}.dataset"),)
    containers = [replace(from_datasets({"": each}), paths=paths) for each in datasets]
    Path(out).mkdir(parents=True, exist_ok=True)
    return _import(containers, Path(out), settings)
