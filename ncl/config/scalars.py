"""The settings of a scalar that a flow carries."""

from ncl.config.fields import NonNegative, Number, Positive, Record
from ncl.config.physics import ScalarTerms

# Of the difference between the walls.
_USUAL_NOISE = 0.01


class ScalarStart(Record):
    """A straight profile from the `lower` value to the `upper`, plus noise with this rms."""

    lower: float
    upper: float
    noise: float
    # Its value within a body.
    solid: float = 0


class StatedScalar(ScalarTerms):
    prandtl: Positive = 1
    """The viscosity over its diffusivity, which is also called the Schmidt number."""
    start: Number | None = None
    """A uniform value to start from. By default it starts from conduction between its walls, or
    else from 0. A start of your own may give the scalars too.
    """
    noise: NonNegative | None = None
    """The rms of the noise that is added to that. By default it is a hundredth of the difference
    between the walls, or 1 if there is none.
    """

    def check_fits(self, dimension: int, has_walls: bool, has_solid: bool) -> None:
        if self.solid is not None and not has_solid:
            raise ValueError(
                f"scalars: {self.name} has a value on a solid, which needs flow.solid."
            )
        if (self.walls or self.wall_fluxes) and not has_walls:
            raise ValueError(f"scalars: {self.name} states its walls, which needs flow.walls.")
        if len(self.mean_gradient) not in (0, dimension):
            raise ValueError(
                f"scalars: the mean_gradient of {self.name} needs {dimension} numbers, "
                "one for each axis."
            )

    def first_field(self) -> ScalarStart:
        lower, upper = self.ends
        noise = (_USUAL_NOISE * abs(lower - upper) or 1) if self.noise is None else self.noise
        if self.start is not None:
            lower = upper = self.start
        return ScalarStart(lower=lower, upper=upper, noise=noise, solid=self.solid or 0)
