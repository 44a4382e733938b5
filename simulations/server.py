"""A run's connection to its clients."""

import json
from collections.abc import Callable
from typing import Any

from flwr.app import ConfigRecord

from fedkanecoc import messages as keys
from fedkanecoc.settings import Settings
from simulations.outages import UnreliableLink
from simulations.resources import usable_cores
from simulations.run_folder import RunFolder
from strategies.exchange import Link
from strategies.quorum import Failure, Quorum
from strategies.roster import Federation
from strategies.sums import SumCollector


class Server:
    def __init__(
        self,
        settings: Settings,
        federation: Federation,
        folder: RunFolder,
        on_failure: Callable[[Failure], None],
    ) -> None:
        self.settings, self.nodes, self._common = settings, federation.nodes, {}
        if federation.deployed:
            workers, self._common[keys.STORE] = len(self.nodes), folder.key()
        else:
            workers = settings.workers if settings.ray_address else usable_cores(settings)
            self._common[keys.STORE] = str(folder.state.absolute())
        self.link = Link(federation.grid, workers, settings.timeout)
        if settings.dropout or settings.stragglers:
            self.link = UnreliableLink(federation.grid, workers, settings.timeout, settings)
        quorum = Quorum(settings.quorum, on_failure, patience=settings.timeout)
        self.sums = SumCollector(self.link, self.nodes, self.config(settings), quorum)

    def config(self, settings: Settings, **more: Any) -> ConfigRecord:
        return ConfigRecord({keys.SETTINGS: json.dumps(settings.to_dict()), **self._common, **more})

    def add_traffic(self, row: dict[str, Any]) -> None:
        """The sums since the last row count towards this one."""
        row["bytes_up"] += self.sums.bytes_up
        row["bytes_down"] += self.sums.bytes_down
        self.sums.bytes_up = self.sums.bytes_down = 0
