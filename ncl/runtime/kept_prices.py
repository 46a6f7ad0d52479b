"""The prices that a job has found so far, which outlast an interruption."""

import logging
from collections.abc import Callable
from typing import Any

from ncl.runtime.context import Context
from ncl.store.checkpoint import State

log = logging.getLogger(__name__)


class KeptPrices:
    def __init__(self, context: Context[Any]) -> None:
        self._checkpoints, self._device = context.checkpoints, context.facts["device"]
        self._prices: dict[str, Any] = {}
        if state := self._checkpoints.load():
            if state.values["device"] == self._device:
                self._prices = state.values["prices"]
            else:
                log.warning("Runs that were timed on %s are timed again.", state.values["device"])
        # Each price is saved when it is found, so a signal has nothing to wait for.
        self._checkpoints.in_use = False

    def __call__(self, name: str, price: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._prices:
            self._prices[name] = price(*arguments)
            self._checkpoints.save(State({}, {"device": self._device, "prices": self._prices}))
        return self._prices[name]
