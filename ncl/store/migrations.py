"""Reads what earlier releases stored in other ways than today's.

The first release also kept no checksums in results, checkpoints and weights. That needs no
migration, since their readers check a checksum only where one is stated. Nor did a DNS keep
`starts.zarr`. A training trajectory has none today either, so its readers take it as optional.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ncl.config.parts import ON_PATH
from ncl.errors import InputError
from ncl.store import RESULTS
from ncl.store.artifact import RECORD, STORE
from ncl.store.files import digest, read_json, write_bytes, write_json
from ncl.store.layout import Header
from ncl.store.ledger import Checksum, Damaged

# Evaluations and reports have been corrected since, so none of theirs would be of use.
_STAGES_KEYED_BY_TEXT = ("dns", "filter", "prior", "posterior")
# Beside a result with an earlier key, this file holds the key that its job has today.
_PRESENT_KEY = "present_key"
# Beside a training on profiles, this file says that its friction was the whole stress on the walls.
_TOTAL_STRESS = "total_stress"
_LATER_CURVES = ("learning_rates", "gradient_norms")
# A fit that could not scan past its usual range tried at most so many constants.
_TRIALS_OF_A_BOUNDED_FIT = 21


def _first_fingerprint(header: Header) -> str:
    """The fingerprint that `ncl import` gave these values, before stores had a checksum."""
    stated = {
        key: header.attributes.get(key) for key in ("lengths", "viscosity", "forcing", "filter")
    }
    content = hashlib.sha256(json.dumps([header.shape, stated]).encode())
    content.update(header.times.tobytes())
    names = [name for name in ("u", "commutator", "tendency") if name in header.arrays]
    left, per_chunk = len(header.times), header.arrays["u"]["chunks"][0]
    for chunk in zip(*map(header.chunks, names), strict=False):
        blocks = [memoryview((header.path / name).read_bytes()) for name in chunk]
        for index in range(min(left, per_chunk)):
            for block in blocks:
                size = len(block) // per_chunk
                content.update(block[index * size : (index + 1) * size])
        left -= per_chunk
    return content.hexdigest()[:16]


def is_intact_without_checksum(header: Header) -> bool:
    """Whether a store of the first release is unedited, as far as that can be told.

    An imported one has its fingerprint to be checked against. One that a job wrote has nothing.
    """
    is_from_a_job = "key" in header.attributes.get("provenance", {})
    return is_from_a_job or _first_fingerprint(header) == str(header.attributes["fingerprint"])


def checksum_of_unnoted_chunk(file: Path, size: int, dtype: np.dtype) -> Checksum:
    """The checksum of the first bytes of a chunk, in a DNS that the first release paused.

    Its checkpoints have no ledger, so the only damage that can be seen is a gap.
    """
    content = file.read_bytes()[:size] if file.exists() else b""
    if len(content) < size or np.isnan(np.frombuffer(content, dtype)).any():
        raise Damaged(f"{file} is lost or damaged.")
    return Checksum().extended(content)


def read_plan(file: Path) -> dict[str, Any]:
    """An experiment's plan of any version, with today's entries `jobs` and `named`.

    Version 1 lists a marker for each job, with the job's file beside it.
    """
    plan, folder = read_json(file, "plan"), file.parents[1]
    jobs = plan.get("jobs") or [
        read_json((folder / name).with_suffix(".json"), "plan") for name in plan["markers"]
    ]
    return {"jobs": jobs, "named": plan.get("named", [])}


def with_all_curves(history: Mapping[str, Any]) -> dict[str, Any]:
    """A training's history, with NaN for the rates and gradient norms that it did not yet keep."""
    unknown = {name: [math.nan] * len(history["losses"]) for name in _LATER_CURVES}
    return {**unknown, **history}


def _as_formerly_stated(stated: Any) -> Any:
    """Settings without the data files of parts, and without modules reached by `sys.path`."""
    if isinstance(stated, list):
        return [_as_formerly_stated(item) for item in stated]
    if not isinstance(stated, dict):
        return stated
    if "sources" not in stated or "options" not in stated:
        return {name: _as_formerly_stated(item) for name, item in stated.items()}
    sources = {name: text for name, text in stated["sources"].items() if ON_PATH not in name}
    return {name: item for name, item in stated.items() if name != "files"} | {"sources": sources}


class _Earlier(NamedTuple):
    """`account` is the result's record, or the frozen job of one that is paused."""

    key: str
    account: Path
    seconds: float = 0

    def is_later_than(self, files: Sequence[Path]) -> bool:
        account = self.account.stat()
        # `st_ctime` also shows that an older file was moved in, but a copy of the folder resets it.
        is_copy = account.st_ctime > account.st_mtime + 1
        changes = (s.st_mtime if is_copy else s.st_ctime for s in map(Path.stat, files))
        return all(change < account.st_mtime - self.seconds for change in changes)


class EarlierKeys:
    """Finds the results of one stage whose keys hash the whole text of the user's code.

    Such a result keeps its key, so the keys of all that follows it hold too. Those keys did not
    follow data files, so a result that read any is kept only if they have not changed since.
    """

    def __init__(
        self, stage: str, version: int, plan: Path, key_of: Callable[[str, Any, Any], str]
    ) -> None:
        self.stage, self.version, self.plan, self.key_of = stage, version, plan, key_of
        self.folder = RESULTS / STORE / stage

    @cached_property
    def _noted(self) -> dict[str, str]:
        """Today's key by the earlier one, for results that a run has already taken over."""
        noted = {}
        for file in self.folder.glob(f"*/{_PRESENT_KEY}"):
            with suppress(OSError, InputError, KeyError):
                noted[file.parent.name] = read_json(file)["key"]
        return noted

    def _accounts(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        patterns = {
            "store": f"{STORE}/{self.stage}/*/output/{RECORD}",
            "plan": f"*/.jobs/{self.stage}/*.json",
        }
        for kind, pattern in patterns.items():
            for file in RESULTS.glob(pattern):
                with suppress(OSError, InputError):
                    yield file, read_json(file, kind)

    @cached_property
    def _unnoted(self) -> dict[str, list[_Earlier]]:
        """By the key that their settings would give today."""
        found, seen = defaultdict(list), set(self._noted)
        for file, account in self._accounts():
            settings, inputs = account.get("settings"), account.get("inputs")
            key = digest([self.stage, self.version, settings, inputs])
            if key == account.get("key") and key not in seen and (self.folder / key).is_dir():
                seen.add(key)
                earlier = _Earlier(key, file, account.get("seconds", 0))
                found[self.key_of(self.stage, settings, inputs)].append(earlier)
        return found

    @cached_property
    def _planned(self) -> set[str]:
        with suppress(OSError, InputError, KeyError, TypeError):
            return {job["key"] for job in read_plan(self.plan)["jobs"]}
        return set()

    def find(self, key: str, settings: Any, inputs: Any, unkeyed: Sequence[Path]) -> str:
        """The key under which the store has this job. `unkeyed` are the files that it reads."""
        if self.stage not in _STAGES_KEYED_BY_TEXT:
            return key
        former = _as_formerly_stated(settings)
        exact = digest([self.stage, self.version, former, inputs])
        found = [earlier for earlier, present in self._noted.items() if present == key]
        alike = self._unnoted.get(self.key_of(self.stage, former, inputs), [])
        found += [earlier.key for earlier in alike if earlier.is_later_than(unkeyed)]
        found += [
            own for own in ([key] if unkeyed else [key, exact]) if (self.folder / own).is_dir()
        ]

        def preference(own: str) -> tuple[bool, ...]:
            """Edits may have left several. What follows was made from the one last planned."""
            return own in self._planned, (self.folder / own / "output").is_dir(), own == exact

        return max(sorted(found), key=preference, default=key)


def key_of_whole_fit(key: str) -> str:
    """Gives a fit another key if the stored one stopped at the top of its range."""
    folder, other = RESULTS / STORE / "posterior", digest([key, "whole scan"])
    if (folder / other).is_dir():
        return other
    with suppress(OSError, InputError):
        history = read_json(folder / key / "output" / "history.json")
        constants, errors = history["constants"], [error for _, error in history["validation"]]
        is_bounded = len(constants) <= _TRIALS_OF_A_BOUNDED_FIT
        if is_bounded and constants[np.argmin(errors)] == max(constants):
            return other
    return key


def may_have_seen_viscous_stress_alone(folder: Path) -> bool:
    """Whether a training on profiles was begun by a release that ignored a closure's net force."""
    return folder.is_dir() and not (folder / _TOTAL_STRESS).exists()


def note_total_stress(folder: Path) -> None:
    write_bytes(folder / _TOTAL_STRESS, b"")


def note_present_key(folder: Path, key: str) -> None:
    """The result then no longer depends on its record, or on the dates of files, to be found."""
    write_json(folder / _PRESENT_KEY, {"key": key})
