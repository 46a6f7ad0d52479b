import json
import time

import numpy as np
import pytest
import xarray

from ncl.errors import InputError
from ncl.store.artifact import Artifact
from ncl.store.checkpoint import Checkpoints, State
from ncl.store.ledger import Ledger, checksum_of
from ncl.store.trajectory import Trajectory
from ncl.store.trajectory_writer import TrajectoryWriter

FIELDS = np.random.default_rng(0).standard_normal((9, 2, 256, 256)).astype("f4")
FIELDS[4:8] = 0


def write(path, snapshots, finish=True):
    writer = TrajectoryWriter(path, np.arange(9.0), (256, 256), "f4", ["u"], snapshots.start)
    for index in snapshots:
        writer.append({"u": FIELDS[index]})
    writer.finish({"lengths": [1, 1], "viscosity": 0, "forcing": {}}) if finish else writer.flush()
    return path


@pytest.mark.filterwarnings("error")
def test_a_store_written_in_two_goes_opens_silently_in_xarray(tmp_path):
    write(tmp_path / "t.zarr", range(7), finish=False)
    data = xarray.open_zarr(write(tmp_path / "t.zarr", range(5, 9)))
    assert data.u.dims == ("time", "component", "x", "y")
    assert np.array_equal(data.u, FIELDS)
    assert data.time.values.tolist() == list(range(9))
    assert data.attrs["format_version"] == 1


@pytest.mark.parametrize(
    "snapshots",
    [
        *(slice(None), slice(3, 6), slice(8, 20), slice(1, None, 3), slice(None, None, -1)),
        *(slice(2, 2), np.array([8, 0, 1, 1, 2, -1]), np.array([3, 4]), np.array([], int)),
    ],
    ids=str,
)
def test_any_snapshots_are_read_as_zarr_reads_them(snapshots, tmp_path):
    fields = np.random.default_rng(1).standard_normal(FIELDS.shape).astype("f4")
    shape, names = fields.shape[2:], ["u", "commutator"]
    writer = TrajectoryWriter(tmp_path / "t", np.arange(9.0), shape, "f4", names, halved=names[1:])
    for field in fields:
        writer.append(dict.fromkeys(names, field))
    writer.add("moments", fields[:, :, 0], ["time", "moment", "y"])
    writer.finish({"lengths": [1, 1], "viscosity": 0, "forcing": {}})
    theirs = xarray.open_zarr(writer.path)
    for name in (*names, "moments", "time"):
        found = Trajectory(writer.path).read(name, snapshots)
        assert found.dtype == ("f8" if name == "time" else "f4")
        assert np.array_equal(found, theirs[name].values[snapshots])


def test_a_store_that_changes_under_its_reader_or_is_laid_out_anew_is_refused(tmp_path):
    opened = Trajectory(path := write(tmp_path / "t.zarr", range(9)))
    data = xarray.open_zarr(path).load()
    data["u"] += 1
    encoding = {"u": {"chunks": (9, 1, 256, 256), "compressors": None}}
    data.to_zarr(tmp_path / "other.zarr", zarr_format=2, encoding=encoding, consolidated=True)
    with pytest.raises(InputError, match="laid out u"):
        Trajectory(tmp_path / "other.zarr")
    (path / "u" / "1.0.0.0").write_bytes(b"short")
    with pytest.raises(InputError, match=r"1\.0\.0\.0 is cut short"):
        opened.read("u")


@pytest.mark.parametrize(
    "change",
    [
        {"filters": [{"id": "shuffle", "elementsize": 4}]},
        {"compressor": {"id": "zlib"}},
        {"order": "F"},
    ],
    ids=["filters", "compressor", "order"],
)
def test_encoded_chunks_are_never_read_as_plain_numbers(change, tmp_path):
    metadata = write(tmp_path / "t.zarr", range(9)) / ".zmetadata"
    content = json.loads(metadata.read_text())
    content["metadata"]["u/.zarray"] |= change
    metadata.write_text(json.dumps(content))
    with pytest.raises(InputError, match="laid out u"):
        Trajectory(metadata.parent)


def test_a_lone_snapshot_needs_no_viscosity(tmp_path):
    writer = TrajectoryWriter(tmp_path / "t.zarr", np.zeros(1), (256, 256), "f4", ["u"])
    writer.append({"u": FIELDS[0]})
    writer.finish({"lengths": [1, 1], "viscosity": None, "forcing": {}})
    assert np.array_equal(Trajectory(writer.path).read("u"), FIELDS[:1])


@pytest.mark.parametrize("damage", ["unfinished", "lost", "cut", "newer"])
def test_a_partial_store_is_never_read_as_whole(damage, tmp_path):
    path = write(tmp_path / "t.zarr", range(9), finish=damage != "unfinished")
    chunk, metadata = path / "u" / "1.0.0.0", path / ".zmetadata"
    if damage == "lost":
        chunk.unlink()
    elif damage == "cut":
        chunk.write_bytes(chunk.read_bytes()[:-4])
    elif damage == "newer":
        content = json.loads(metadata.read_text())
        content["metadata"][".zattrs"]["format_version"] = 99
        metadata.write_text(json.dumps(content))
    message = {"unfinished": "unfinished", "newer": "Upgrade ncl"}.get(damage, "u/1.0.0.0")
    with pytest.raises(InputError, match=message):
        Trajectory(path)


DAMAGES = {
    "cut": lambda content: content[:-9],
    "emptied": lambda content: b"",
    "flipped bit": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "edited values": lambda content: content.replace(b'step\\": 2', b'step\\": 7'),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path):
    checkpoints = Checkpoints(tmp_path, 0)
    for step in range(3):
        checkpoints.save(State({"x": np.full(50, float(step))}, {"step": step}))
    assert checkpoints.load().values == {"step": 2}
    checkpoints.latest.write_bytes(DAMAGES[damage](checkpoints.latest.read_bytes()))
    state = checkpoints.load()
    assert state.values == {"step": 1}
    assert (state.arrays["x"] == 1).all()


def produce(artifact, text):
    artifact.draft.mkdir(parents=True)
    (artifact.draft / "result").write_text(text)
    artifact.seal({}, Ledger(artifact.draft))
    artifact.publish()
    artifact.remove_partials()


def test_forcing_outdates_what_follows_and_keeps_it_until_replaced(tmp_path):
    def chain():
        return [
            Artifact(tmp_path, name, ancestors)
            for name, ancestors in [("a", ""), ("b", "a"), ("c", "ab")]
        ]

    for artifact in chain():
        produce(artifact, "old")
    chain()[1].outdate()
    assert [artifact.is_current() for artifact in chain()] == [True, False, False]
    assert all((artifact.output / "result").read_text() == "old" for artifact in chain())
    produce(chain()[1], "new")
    assert [artifact.is_current() for artifact in chain()] == [True, True, False]
    (chain()[0].output / "result").write_text("o")
    assert not chain()[0].is_current()


def test_a_new_link_into_one_store_has_only_that_one_read_again(tmp_path, monkeypatch):
    result = Artifact(tmp_path / "results", "dns/key")
    for name in ("linked", "other"):
        write(result.draft / f"{name}.zarr", range(9))
    result.seal({}, Ledger(result.draft))
    result.publish()
    # A note vouches only for files that are older than it by a tick of the clock.
    time.sleep(0.05)
    assert result.is_current()
    read = []
    monkeypatch.setattr(
        "ncl.store.artifact.checksum_of", lambda path: read.append(path) or checksum_of(path)
    )
    (link := tmp_path / "link").hardlink_to(result.output / "linked.zarr/u/0.0.0.0")
    assert result.is_current()
    assert {path.relative_to(result.output).parts[0] for path in read} == {"linked.zarr"}
    link.write_bytes(link.read_bytes()[::-1])
    assert not result.is_current()
