"""The settings of a solid body, and the built-in ones."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from ncl.config.fields import Number, Positive, Section, Some
from ncl.config.parts import BuiltIn, built_in_or_own


class HillOptions(Section):
    height: Positive = 1
    """The height of the hill, whose crest is at `x = 0`. It is 3.86 times as wide."""


class CylinderOptions(Section):
    radius: Positive | None = None
    """By default it is an eighth of the box's height."""
    centres: Some[Annotated[list[Number], Field(min_length=2, max_length=2)]] | None = None
    """The x and y of each cylinder, as in `[[1, 0.5]]`. By default one stands in the middle."""


class RibOptions(Section):
    height: Positive | None = None
    """By default it is a fifth of the box's."""
    width: Positive | None = None
    """By default the rib is square."""
    centre: Number | None = None
    """Its place along x, which by default is the middle."""


SOLIDS = {
    "periodic_hill": BuiltIn("ncl.flows.shapes:periodic_hill", HillOptions),
    "cylinder": BuiltIn("ncl.flows.shapes:cylinder", CylinderOptions),
    "rib": BuiltIn("ncl.flows.shapes:rib", RibOptions),
}
# These stand on the lower wall.
ATTACHED = ("periodic_hill", "rib")


class Solid(Section):
    kind: Annotated[str, built_in_or_own("solid", SOLIDS)]
    """`periodic_hill`, `cylinder`, `rib`, or your own signed distance as `file.py:function`. The
    kind alone can stand for this section.
    """
    options: dict[str, Any] | None = None
    """Its options."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, stated: Any) -> Any:
        return {"kind": stated} if isinstance(stated, str) else stated
