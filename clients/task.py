"""Reading what the server asks for."""

import json
from functools import lru_cache

import torch
from flwr.app import ArrayRecord, Context, Message
from torch import Tensor

from clients.shard import own_shard
from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.hardware import pick_device
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.settings import Settings


class Task:
    def __init__(self, message: Message, context: Context) -> None:
        self.records = message.content.array_records
        self.config = message.content.config_records[keys.CONFIG]
        self.settings, self.spec = _parse(self.text(keys.SETTINGS), self.text(keys.SPEC))
        self.client = int(context.node_config[keys.CLIENT])
        self.device = pick_device(self.settings.device)
        self.shard = own_shard(load_dataset(self.settings), self.settings, self.client)

    def text(self, key: str) -> str:
        return str(self.config[key])

    def tensors(self, record: str) -> dict[str, Tensor]:
        return self.copies(self.records[record]) if record in self.records else {}

    def copies(self, arrays: ArrayRecord) -> dict[str, Tensor]:
        """Copies, which torch aligns: products round differently at other addresses."""
        return {
            name: torch.tensor(array.numpy(), device=self.device) for name, array in arrays.items()
        }


@lru_cache(maxsize=1)
def _parse(settings: str, spec: str) -> tuple[Settings, ModelSpec]:
    return Settings.parse(json.loads(settings)), ModelSpec.from_json(spec)
