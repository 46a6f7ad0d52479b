"""Reads the profiles that a config gives, from tables as people download them."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ncl.config.channel import GivenProfiles
from ncl.config.packaged import own_or_packaged
from ncl.data import stations, wall_units
from ncl.errors import InputError
from ncl.jobs.common import Published

# A spreadsheet's `#DIV/0!` or `#N/A` is a bad value, and no comment.
_COMMENT = r"(?:^|\s+)(?!#[A-Z/0]+[!?]|#N/A)(?:[%#!]|//).*"
# A minus sign, a decimal comma and Fortran's exponent, as Python spells them.
_SPELLINGS = str.maketrans("\u2212,dD", "-.ee", "'")
# A first row is no part of a table if it breaks an order that so many rows below it keep.
_ORDERED = 8
# The words of each row, by the number of its line.
Rows = dict[int, list[str]]
Columns = dict[str, list[float]]


def _numbers(words: Sequence[str]) -> list[float]:
    found = []
    for word in words:
        with suppress(ValueError):
            found.append(float(word.translate(_SPELLINGS)))
    return found


def _words(line: str) -> list[str]:
    """The separator is the one that leaves the most numbers."""
    line = re.sub(_COMMENT, "", line).replace("\xa0", " ").strip(" ")[: csv.field_size_limit()]
    splits = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in ";\t, ")
    return max(splits, key=lambda words: (len(_numbers(words)), -len(words)))


def _tables(text: str, table: GivenProfiles) -> list[Rows]:
    """A table ends at a gap after which y turns back, or the number of columns changes."""
    rows: Rows = {}
    y, start = [], table.first_line or 1
    place = next(table.numbers[name] for name in ("x", "y", "y_plus") if name in table.numbers)
    for line, words in enumerate(map(_words, text.splitlines()[start - 1 :]), start):
        numbers, distance = _numbers(words), _numbers(words[place : place + 1])
        is_numeric = 2 * len(numbers) > sum(map(bool, words))
        counts_columns = numbers in ([*range(n, n + len(numbers))] for n in (0, 1))
        is_header = counts_columns or any(word.startswith("y") for word in words[place : place + 1])
        if (is_numeric or distance) if line - 1 in rows else (is_numeric and not is_header):
            rows[line] = words
            y.append(distance[0] if distance else np.nan)
    steps = np.sign(np.diff(y))
    turns, resizes = steps != np.sign(np.nansum(steps)), np.diff([*map(len, rows.values())]) != 0
    ends = (np.diff([*rows]) > 1) & (turns | resizes)
    # A row of parameters may stand directly above the table.
    is_ordered = len(y) > _ORDERED and np.isfinite(y[0]) and not turns[1:_ORDERED].any()
    ends[:1] |= resizes[:1] | (turns[:1] & is_ordered)
    parts = np.split(np.array([*rows]), np.flatnonzero(ends) + 1)
    wide = (p for p in parts if len(p) > 1 and len(rows[p[0]]) > max(table.numbers.values()))
    return [{line: rows[line] for line in part} for part in wide][: 1 if table.first_line else None]


def _checked_columns(rows: Rows, table: GivenProfiles) -> Columns:
    width, columns = len(rows[min(rows)]), Columns({name: [] for name in table.numbers})
    for line, words in rows.items():
        if len(words) != width:
            raise InputError(
                f"{table.path}, line {line} has {len(words)} columns, and the rows above have "
                f"{width}. If it is no row of the table, start it with #."
            )
        for name, number in table.numbers.items():
            value = _numbers([words[number]])
            if not (value and np.isfinite(value[0])):
                raise InputError(
                    f"{table.path}, line {line}: column {number + 1}, {words[number]!r}, "
                    "is no number."
                )
            columns[name] += value
    for name, values in columns.items():
        (stations if table.is_past_a_body else wall_units).check_column(name, np.array(values))
    return columns


def _size(columns: Columns) -> int:
    return sum(map(len, columns.values()))


def _read_columns(table: GivenProfiles, path: Path) -> Columns:
    """Those of the file's first table, provided that no other reading of the file fits as well."""
    try:
        text = path.expanduser().read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    first: list[Columns] = []
    later, refusals = set(), []
    # Two tabs may enclose an empty column, or may only align the next.
    for version in dict.fromkeys([text.expandtabs(), text]):
        for order, rows in enumerate(_tables(version, table)):
            try:
                columns = _checked_columns(rows, table)
            except InputError as error:
                refusals.append(str(error))
                continue
            if order:
                later.add(f"{min(rows)}")
            elif columns not in first:
                first.append(columns)
    # A reading that loses a row is wrong.
    first = [columns for columns in first if _size(columns) == max(map(_size, first))]
    if len(first) > 1:
        raise InputError(f"{path} has empty columns, which may count or not. Remove them.")
    if later:
        cause = f"{path} holds several tables." if first else refusals[0]
        raise InputError(
            f"{cause} The columns fit the table at line {' or '.join(sorted(later, key=int))}. "
            "Choose a table by its first_line, which may be 1."
        )
    if not first:
        needed = f"{max(table.numbers.values()) + 1} are needed. Save it as plain text, in UTF-8."
        raise InputError([*refusals, f"{path} has no table with enough columns: {needed}"][0])
    return first[0]


def read_profiles(tables: Sequence[GivenProfiles]) -> Published:
    """Tables of one name are the parts of one set of profiles."""
    read = [
        _read_columns(t, Path(own_or_packaged(t.path))) if t.path else t.columns for t in tables
    ]
    values = [{name: np.array(columns[name]) for name in columns} for columns in read]
    if tables[0].is_past_a_body:
        return stations.stations_of(tables, values)
    return wall_units.profiles_of(tables, values)
