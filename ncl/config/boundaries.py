"""The settings that fit only a periodic box, or only a flow between walls."""

import math
from collections.abc import Collection
from typing import NamedTuple

from ncl.config.flows import Flow
from ncl.config.physics import Physics
from ncl.errors import InputError


class _Periodic(NamedTuple):
    """Choices that need a periodic box, and what to use with walls."""

    choices: Collection[str]
    remedy: str

    def check(self, choice: str, has_walls: object, key: str) -> None:
        if has_walls and choice in self.choices:
            raise InputError(
                f"{key}: {choice} needs a periodic box. With walls, use {self.remedy}."
            )


_FILTERS = _Periodic(("gaussian", "spectral"), "face or volume")
_FORCINGS = _Periodic(("band",), "pressure_gradient or constant_flux")
_SCHEMES = _Periodic(("spectral",), "staggered")
_STARTS = _Periodic(("random", "taylor_green", "spectrum"), "channel, rest, snapshot or your own")


def check_flow(flow: Flow, scheme: str) -> None:
    """Refuses a forcing, a start or a DNS's scheme that does not fit the flow's boundaries."""
    if scheme == "none" and not flow.is_bounded:
        raise InputError(
            "dns.scheme: none leaves only profiles to learn from, which need flow.walls or "
            "flow.solid."
        )
    _FORCINGS.check(flow.forcing.kind, flow.is_bounded, "flow.forcing.kind")
    _SCHEMES.check(scheme, flow.is_bounded, "dns.scheme")
    start = flow.initial.kind
    if not (start == "random" and flow.initial.snapshot):
        _STARTS.check(start, flow.walls, "flow.initial.kind")
    if start == "channel" and not flow.is_bounded:
        raise InputError("flow.initial.kind: channel needs flow.walls or flow.solid.")


def check_filter(kind: str, physics: Physics, key: str) -> None:
    if physics.solid and kind in ("volume", *_FILTERS.choices):
        raise InputError(f"{key}: {kind} cannot handle a solid. Use face.")
    _FILTERS.check(kind, physics.faces, key)


def check_same_walls(stored: Physics, dns: Physics, subject: str) -> None:
    """Both have the same cells along each axis."""
    pairs = zip(stored.faces or (), dns.faces or (), strict=False)
    is_close = all(math.isclose(*pair, abs_tol=1e-4 * dns.lengths[1]) for pair in pairs)
    if bool(stored.faces) != bool(dns.faces) or not is_close:
        walls = f"{{faces: {list(stored.faces)}}}" if stored.faces else "null"
        raise InputError(f"{subject} has other walls than the DNS. Set flow.walls to {walls}.")
