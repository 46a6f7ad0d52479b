"""Brings the lengths, times, velocities and viscosity of a file to one system of units."""

import re
import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from ncl.errors import InputError

# The powers of length and of time.
Powers = tuple[int, int]
LENGTH, TIME, VELOCITY, VORTICITY, VISCOSITY = (1, 0), (0, 1), (1, -1), (0, -1), (2, -1)

_PREFIXES = [
    ("n", "nano", "1e-9"),
    ("u", "micro", "1e-6"),
    ("m", "milli", "1e-3"),
    ("c", "centi", "1e-2"),
    ("k", "kilo", "1e3"),
    ("", "", "1"),
]
_SIZES = {
    LENGTH: {f"{short}m {long}meter {long}metre": size for short, long, size in _PREFIXES}
    | {"ft foot feet": "0.3048", "in inch inches": "0.0254", "mile": "1609.344", "nmi": "1852"},
    TIME: {f"{short}s {short}sec {long}second": size for short, long, size in _PREFIXES}
    | {"min minute": "60", "h hr hour": "3600", "d day": "86400", "week": "604800"},
}
_WORDS = {
    word: (powers, Fraction(size))
    for powers, sizes in _SIZES.items()
    for words, size in sizes.items()
    for word in words.split()
}
_PLAIN = re.compile(r"|1|-|none|n/?a|rad(ian)?s?|.*(non.?dim|dimensionless|unitless).*", re.I)
# These say that the numbers are not lengths or times of any one size.
_UNEVEN = re.compile(r"\b(deg(ree)?s?(_?\w+)?|months?|years?|yrs?|since)\b", re.I)


class Unit(NamedTuple):
    """`size` is in metres and seconds, and `parts` are the units that it is made of."""

    size: Fraction
    powers: Powers
    parts: frozenset[tuple[Powers, Fraction]]


def parse(text: str) -> Unit | None:
    """As in `cm/s`, `m2 s-1`, `m s**-1` or `hours since 2000-01-01`. None if it is not known."""
    # Capitals alone, as in D/U or H, stand for the scales of a flow.
    if re.fullmatch(r"[DH](/.*)?", text):
        return None
    text = unicodedata.normalize("NFKC", text).lower().rstrip(".")
    text = text.translate(str.maketrans("\u03bc\u2212\u00b7", "u- "))
    text = re.sub(r"\s+since\s.*|[\^{}\[\]()$]|\*\*", "", text)
    # Nobody who writes ms-1 means "per millisecond".
    text = re.sub(r"^([cmk]?m)s-1$", r"\1/s", re.sub(r"^(knots?|kts?)$", "nmi/h", text))
    text = re.sub(r"^(1|rad(ian)?s?)\b", "", re.sub(r"(^|[ _])per[ _]", "/", text))
    term = r"[ .*]*(/?) *([a-z]+)(-?\d)?"
    if not re.fullmatch(f"(?>{term})+", text):
        return None
    size, length, time, parts = Fraction(1), 0, 0, set()
    for slash, word, exponent in re.findall(term, text):
        part = _WORDS.get(word) or _WORDS.get(word.removesuffix("s"))
        if not part:
            return None
        power = int(exponent or 1) * (-1 if slash else 1)
        size *= part[1] ** power
        length, time = length + power * part[0][0], time + power * part[0][1]
        parts.add(part)
    return Unit(size, (length, time), frozenset(parts))


def is_unknown(text: str) -> bool:
    return not parse(text) and not _PLAIN.fullmatch(text)


class System(NamedTuple):
    """The units of an imported store, in metres and seconds."""

    length: Fraction = Fraction(1)
    time: Fraction = Fraction(1)

    def factor(self, text: str, *allowed: Powers) -> Fraction:
        """What numbers in these units are multiplied by."""
        unit = parse(text)
        if unit and unit.powers in allowed:
            return unit.size / (self.length ** unit.powers[0] * self.time ** unit.powers[1])
        if unit or _UNEVEN.search(text):
            names = {LENGTH: "length", TIME: "time", VELOCITY: "velocity", VORTICITY: "vorticity"}
            wanted = " or ".join(names.get(powers, "viscosity") for powers in allowed)
            raise InputError(f"'{text}' is not a fixed unit of {wanted}.")
        return Fraction(1)

    def describe(self, texts: Iterable[str]) -> list[str]:
        """A line, if any of the texts is a unit."""
        names = {part: word for word, part in reversed(_WORDS.items())}
        stated = {powers for unit in map(parse, texts) if unit for powers, _ in unit.parts}
        bases = (("lengths", LENGTH, self.length), ("times", TIME, self.time))
        words = [f"{what} in {names[kind, size]}" for what, kind, size in bases if kind in stated]
        return [" and ".join(words)] if words else []


def common_system(texts: Iterable[str], clock: str) -> System:
    """The file's own units where they agree, and metres or seconds where they do not.

    A clock alone sets no unit, since xarray picks whichever makes its times whole numbers.
    """
    parts = {part for unit in map(parse, texts) if unit for part in unit.parts}
    lengths, times = ({size for powers, size in parts if powers == p} for p in (LENGTH, TIME))
    if times and (ticks := parse(clock)) and ticks.powers == TIME:
        times.add(ticks.size)
    return System(*(sizes.pop() if len(sizes) == 1 else Fraction(1) for sizes in (lengths, times)))
