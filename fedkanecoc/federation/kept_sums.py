"""Keeping each client's sums, so that a site can leave or join without the others being asked."""

import hashlib
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.base import Federation, Wrapper
from fedkanecoc.federation.query import Request, SumQuery, Sums, Total
from fedkanecoc.models.model import Model
from fedkanecoc.storage import write_whole


class KeptSums(Wrapper):
    """Answers some kinds of query from files where it can, and asks the clients for the rest.

    Args:
        federation: Whom to ask.
        kinds: The queries whose sums are worth keeping.
        digests: Of each client's rows. A file is named after these and the query.
        earlier: The folder of the run that this one starts from, if there is one.
        folder: Where to keep the sums, if they are to be kept.
    """

    def __init__(
        self,
        federation: Federation,
        kinds: Collection[type],
        digests: Sequence[bytes],
        earlier: Path | None,
        folder: Path | None,
    ) -> None:
        super().__init__(federation)
        self.kinds, self.digests, self.earlier, self.folder = kinds, digests, earlier, folder

    def total(self, query: SumQuery[Total], model: Model) -> Total:
        if type(query) not in self.kinds:
            return self.federation.total(query, model)

        total, about = query.zero(model), query.identity(model)
        names = [
            f"sums-{hashlib.sha256(about + d).hexdigest()[:32]}.safetensors" for d in self.digests
        ]
        unknown = {}
        for client, name in enumerate(names):
            if self.earlier and (self.earlier / name).exists():
                _add_stored(total, self.earlier / name)
                if self.folder:
                    shutil.copyfile(self.earlier / name, self.folder / name)
            else:
                unknown[client] = Request(query, model)

        for client, sums in self.each(unknown, shaped_like=total) if unknown else ():
            total.add(sums)
            if self.folder:
                write_whole(self.folder / names[client], save(wire.tensors_in(sums)))
        return total


def _add_stored(total: Sums, path: Path) -> None:
    """A class that has joined since has no sums in the file."""
    try:
        stored = load_file(path)
        for name, tensor in wire.tensors_in(total).items():
            tensor[: len(stored[name])] += stored[name]
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise RunError(f"{path} is damaged; delete it, and its client is asked again.") from error
