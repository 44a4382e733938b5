"""What a data owner says in a deployed node's config. A key that is not known stops the node, since
it may be a misspelt limit."""

import difflib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedkanecoc.data.datasets import DATA_SETTINGS
from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.privacy.budget import Allowance
from fedkanecoc.privacy.disclosure import Policy
from fedkanecoc.privacy.guard import SingleReplies
from fedkanecoc.privacy.ring import KEY_BYTES
from fedkanecoc.shares import FEWEST_MASKED

STATE_FOLDER = "~/.fedkanecoc"

_OF_FLOWER = (wire.CLIENT, wire.CLIENT_COUNT)


class NodeConfig(BaseModel):
    """`docs/deployment.md` explains each key."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="allow",  # its own data settings
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    data: str
    name: str | int = ""
    backbone: str = ""
    state: str = STATE_FOLDER
    allow_code: bool = False

    peers: str = ""
    single_replies: SingleReplies = "none"
    min_nodes: int = Field(FEWEST_MASKED, ge=2)
    min_rows: int = Field(5, ge=0)
    rows_per_unknown: float = Field(3, ge=0)

    dp_epsilon: float | None = Field(None, gt=0)
    dp_delta: float = Field(1e-5, gt=0, lt=1)
    dp_noise: Literal["shared", "local"] = "shared"
    dp_colluders: float = Field(0.1, ge=0, lt=1)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        known = [*(str(field.alias) for field in cls.model_fields.values()), *DATA_SETTINGS]
        for key in values.keys() - {*known, *_OF_FLOWER}:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"; did its owner mean {close[0]}?" if close else ""
            raise RunError(f"its node config has the unknown key {key}{hint}")
        if "dp-epsilon" not in values and "dp-delta" in values:
            raise RunError(
                "its node config has a dp-delta, which limits nothing without dp-epsilon"
            )
        try:
            return cls.model_validate(dict(values))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise RunError(f"{error['loc'][0]} in its node config: {error['msg']}") from None

    @property
    def data_settings(self) -> dict[str, Any]:
        return {
            key: value for key, value in (self.model_extra or {}).items() if key in DATA_SETTINGS
        }

    @property
    def policy(self) -> Policy:
        """Without pinned peers the server could invent those who are to add the rest of the noise,
        so a node with a limit of its own then trusts none."""
        trusts_none = self.dp_noise == "local" or (self.dp_epsilon and not self.peers)
        colluders = 1 if trusts_none else self.dp_colluders
        return Policy(self.min_nodes, self.min_rows, self.rows_per_unknown, colluders)

    @property
    def lifetime_allowance(self) -> Allowance | None:
        return Allowance(self.dp_epsilon, self.dp_delta) if self.dp_epsilon else None

    def pinned_keys(self) -> set[bytes]:
        """The file has a key on each line, which a name may follow."""
        if not self.peers:
            return set()
        try:
            lines = Path(self.peers).expanduser().read_text(encoding="utf-8-sig").splitlines()
            words = (line.partition("#")[0].split() for line in lines)
            keys = {bytes.fromhex(first) for first, *_ in filter(None, words)}
        except (OSError, ValueError):
            keys = set()
        if not keys or any(len(key) != KEY_BYTES for key in keys):
            raise RunError("its peers should be a file with one key from `node-key` on each line")
        return keys


def node_secret(state: Path) -> bytes:
    """The node's private key for masks. It is made once, and only its owner can read it."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    path = state / "masking.key"
    with suppress(FileExistsError), open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
        file.write(os.urandom(KEY_BYTES))
    if len(secret := path.read_bytes()) != KEY_BYTES:
        raise RunError(f"its {path.name} is damaged; delete it, and a new one is made")
    return secret
