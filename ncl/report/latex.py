"""Tables for a paper. They compile with pdflatex and booktabs alone, and fit a page's text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

# Widths are in ems of `\small`. The text of LaTeX's article is at least 35.6 wide, at any size.
_PAGE, _GAP = 35.0, 1.0
# The widest that a table's labels and each of its other columns get, once it must be narrowed.
_LABELS, _COLUMN = 14.0, 17.0
# Upper bounds for Computer Modern, which is wider than Times. All else counts as `_WIDEST`.
_WIDTHS = {
    **dict.fromkeys("ijl.,:;!'[]|", 0.32),
    **dict.fromkeys("frstI()- \u00a0\u2011", 0.42),
    **dict.fromkeys("0123456789acegoz*/?\u2013", 0.52),
    **dict.fromkeys("bdhknpquvxyJS_", 0.58),
    **dict.fromkeys("wABCDEFGHKLNOPQRTUVXYZ+=<>&\u00b1", 0.82),
}
_WIDEST = 1.1
_TEXT = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": "{`}"},
    # At the start of a row, LaTeX would read it as an argument of the line break before.
    "[": "{[}",
    **{"\u00a0": "~", "\u2010": "-", "\u2011": "-", "\u2013": "--", "\u2014": "---"},
    **{"\u2018": "{`}", "\u2019": "'", "\u201c": "{``}", "\u201d": "''", "\u2026": r"\ldots{}"},
    **{"\u00df": r"\ss{}", "\u00e6": r"\ae{}", "\u00c6": r"\AE{}", "\u0153": r"\oe{}"},
    **{"\u00f8": r"\o{}", "\u00d8": r"\O{}", "\u0142": r"\l{}", "\u0141": r"\L{}"},
    **{"\u0152": r"\OE{}", "\u0131": r"\i{}"},
}
_GREEK_SMALL = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi "
    r"o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"
)
_GREEK_CAPITAL = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma \Sigma T \Upsilon \Phi X "
    r"\Psi \Omega"
)
_MATH = {
    **{chr(code): name for code, name in enumerate(_GREEK_SMALL.split(), 0x3B1)},
    **{chr(code): rf"\mathrm{{{name}}}" for code, name in enumerate(_GREEK_CAPITAL.split(), 0x391)},
    **{"\u03d1": r"\vartheta", "\u03d5": r"\phi", "\u03f5": r"\epsilon", "\u2113": r"\ell"},
    **{"\u00b1": r"\pm", "\u00d7": r"\times", "\u00f7": r"\div", "\u2212": "-", "\u2044": "/"},
    **{"\u00b7": r"\cdot", "\u22c5": r"\cdot", "\u00b0": r"^\circ", "\u2032": "'"},
    **{"\u2264": r"\leq", "\u2265": r"\geq", "\u2260": r"\neq", "\u2248": r"\approx"},
    **{"\u223c": r"\sim", "\u221d": r"\propto", "\u221e": r"\infty", "\u221a": r"\surd"},
    **{"\u2202": r"\partial", "\u2207": r"\nabla", "\u2206": r"\Delta", "\u2211": r"\Sigma"},
    **{"\u2190": r"\leftarrow", "\u2192": r"\rightarrow"},
    **{"\u27e8": r"\langle", "\u27e9": r"\rangle"},
}
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u"},
    **{"\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c"},
}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


class _Glyph(NamedTuple):
    code: str
    width: float


def _glyphs(character: str) -> list[_Glyph]:
    """A character that LaTeX's own fonts lack is shown by its number, as in [U+6D41]."""
    width = _WIDTHS.get(character, _WIDEST)
    if character in _TEXT:
        return [_Glyph(_TEXT[character], width)]
    if character in _MATH:
        return [_Glyph(f"${_MATH[character]}$", width)]
    if character.isspace():
        return [_Glyph(" ", _WIDTHS[" "])]
    if character.isascii() and character.isprintable():
        return [_Glyph(character, width)]
    if unicodedata.category(character) == "Cf":
        return []
    parts = unicodedata.normalize("NFKD", character)
    if parts[0].isalpha() and parts[1:] in _ACCENTS and len(base := _glyphs(parts[0])) == 1:
        letter = r"\i" if parts[0] == "i" else base[0].code
        return [_Glyph(f"\\{_ACCENTS[parts[1]]}{{{letter}}}", width)]
    if parts != character and not any(map(unicodedata.combining, parts)):
        glyphs = [glyph for part in parts for glyph in _glyphs(part)]
        if script := _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0]):
            return [_Glyph(f"{script}{{{code}}}", width) for code, width in glyphs]
        return glyphs
    return [glyph for part in f"[U+{ord(character):04X}]" for glyph in _glyphs(part)]


def _width(glyphs: Sequence[_Glyph]) -> float:
    return sum(glyph.width for glyph in glyphs)


class _Cell:
    def __init__(self, text: str) -> None:
        self.words: list[list[_Glyph]] = [[]]
        for character in unicodedata.normalize("NFC", text):
            for glyph in _glyphs(character):
                word = self.words[-1]
                if glyph.code == " ":
                    self.words.append([])
                elif word and word[-1].code.endswith("-") and glyph.code.startswith("-"):
                    # Two hyphens in a row would become one dash.
                    word.append(glyph._replace(code="{}" + glyph.code))
                else:
                    word.append(glyph)
        self.words = [word for word in self.words if word]
        self.widest_word = max(map(_width, self.words), default=0)
        # TeX sets a wider space after a full stop.
        self.width = sum(map(_width, self.words)) + 0.47 * max(0, len(self.words) - 1)

    def code(self, room: float, is_head: bool, is_label: bool) -> str:
        """Where the text is wider than `room`, it goes on in further lines."""
        words = []
        for word in self.words:
            between = r"\allowbreak{}" if _width(word) > room else ""
            words.append(between.join(glyph.code for glyph in word))
        text = " ".join(words)
        if self.width <= room:
            # LaTeX would read a star at the start of a row as part of the line break before.
            return re.sub(r"^\*", "{*}", text)
        place, side = "b" if is_head else "t", "right" if is_label else "left"
        return rf"\parbox[{place}]{{{room:.2f}em}}{{\ragged{side}\strut {text}\strut}}"


class _Column(NamedTuple):
    cells: list[_Cell]
    width: float

    def narrowed(self, most: float) -> "_Column":
        """As narrow as its entries allow, with its head on several lines."""
        head, *entries = self.cells
        width = max([head.widest_word, head.width / 3, *(cell.width for cell in entries)])
        return _Column(self.cells, min(most, width))


def _fit(columns: Sequence[_Column]) -> bool:
    return sum(column.width + _GAP for column in columns) <= _PAGE


def _count_labels(rows: Sequence[Sequence[str]]) -> int:
    """Returns how many of the first columns it takes to tell the rows apart: one or two."""
    by_one, by_two = (len({tuple(row[:count]) for row in rows[1:]}) for count in (1, 2))
    return 2 if by_two > by_one else 1


def _parts(columns: list[_Column], label_count: int) -> list[list[_Column]]:
    """Splits the table into parts that each fit the page, and begin with the rows' labels."""
    if _fit(columns):
        return [columns]
    labels = [column.narrowed(_LABELS / label_count) for column in columns[:label_count]]
    parts = [list(labels)]
    for column in columns[label_count:]:
        column = column.narrowed(_COLUMN)
        if not _fit([*parts[-1], column]):
            parts.append(list(labels))
        parts[-1].append(column)
    return parts


def _tabular(columns: Sequence[_Column]) -> str:
    lines = []
    for row in range(len(columns[0].cells)):
        cells = [
            column.cells[row].code(column.width, is_head=row == 0, is_label=place == 0)
            for place, column in enumerate(columns)
        ]
        lines.append(" & ".join(cells) + r" \\")
    head, *body = lines
    start = rf"\noindent\begin{{tabular}}{{{'l'.ljust(len(columns), 'r')}}}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def latex(rows: list[list[str]]) -> str:
    """The first row is the head. A table that is too wide goes on below itself."""
    columns = []
    for texts in zip(*rows, strict=True):
        cells = [_Cell(text) for text in texts]
        columns.append(_Column(cells, max(cell.width for cell in cells)))
    parts = [_tabular(part) for part in _parts(columns, _count_labels(rows))]
    body = "\\par\\medskip\n".join(parts)
    style = rf"\small\setlength{{\tabcolsep}}{{{_GAP / 2}em}}"
    if len(parts) == 1:
        return f"{{{style}%\n{body}}}%\n"
    # Within a box, such as that of `\resizebox`, the parts would else stand side by side.
    return f"\\ifhmode\\ifinner\\vbox\\fi\\fi{{{style}%\n{body}\\par}}%\n"
