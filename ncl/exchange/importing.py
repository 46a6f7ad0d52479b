"""Converts outside files to ncl's trajectories. Either all of them arrive, or none."""

import resource
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ncl.config.importing import ImportSettings
from ncl.errors import InputError
from ncl.exchange.containers import open_container
from ncl.exchange.inference import settle
from ncl.exchange.reading import Reading
from ncl.exchange.recordings import Recording, find_recordings
from ncl.exchange.series import Series, blaming
from ncl.store.files import readable_size
from ncl.store.layout import read_header
from ncl.store.outside import true_fingerprint


def _settled(recording: Recording, flags: ImportSettings, is_alone: bool) -> Reading:
    try:
        verify = flags.filter != "volume"
        reading = settle(recording, tuple(flags.axes), flags.staggering, flags.lengths, verify)
        # Asking for the grid is what finds a missing box size.
        _ = reading.grid
    except InputError as error:
        place = "" if is_alone else f"in {recording.name} (--variable can name another), "
        raise InputError(f"{place}{error}{recording.suspicion()}") from None
    return reading


def _readings(path: Path, flags: ImportSettings, scratch: Path, stack: ExitStack) -> list[Reading]:
    with blaming(path):
        container = open_container(path, scratch, stack)
        recordings = find_recordings(container, flags.variable, flags.stated_walls)
        return [_settled(recording, flags, len(recordings) == 1) for recording in recordings]


def _named_series(
    files: Sequence[Path], flags: ImportSettings, scratch: Path, stack: ExitStack
) -> dict[str, Series]:
    parts = [(path, r) for path in files for r in _readings(path, flags, scratch, stack)]
    by_name: dict[str, list[Series]] = {}
    for group in [parts] if flags.join else [[part] for part in parts]:
        path, reading = group[0]
        samples = (Series(group, sample, flags) for sample in range(reading.size("sample")))
        by_name.setdefault(path.resolve().stem, []).extend(samples)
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


def import_files(files: Sequence[Path], folder: Path, flags: ImportSettings) -> str:
    """Write a store per trajectory into `folder`, and return an account of each."""
    for path in files:
        if not path.exists():
            raise InputError(f"{path} is missing.")
    folder.mkdir(parents=True, exist_ok=True)
    # Every file stays open, and a file per snapshot soon passes the usual soft limit.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        drafts = Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", folder)))
        found = _named_series(files, flags, drafts, stack)
        needed, free = sum(s.size for s in found.values()), shutil.disk_usage(folder).free
        if needed > free:
            sizes = f"{readable_size(needed)}, and {folder} has {readable_size(free)} free"
            raise InputError(f"the import needs {sizes}.")
        accounts = []
        for name, series in found.items():
            accounts.append("\n  ".join([str(folder / name), *series.write(drafts / name)]))
            if (folder / name).exists() and _fingerprint(folder / name) != _fingerprint(
                drafts / name
            ):
                raise InputError(f"{folder / name} holds other data. Remove it, or change --out.")
        for name in found:
            if not (folder / name).exists():
                (drafts / name).rename(folder / name)
    return "\n".join(accounts)
