"""Reading what the server asks for."""

import hashlib
import json
import threading
from functools import lru_cache

from flwr.app import ArrayRecord, Context, Message
from torch import Tensor

from clients.node import DeployedNode, SimulatedNode, is_deployed
from fedkanecoc import messages as keys
from fedkanecoc import npy
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.hardware import pick_device
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.settings import Settings

_this_thread = threading.local()


class Task:
    def __init__(self, message: Message, context: Context) -> None:
        self.records = message.content.array_records
        self.config = message.content.config_records[keys.CONFIG]
        self.settings = _settings(self.text(keys.SETTINGS))
        kind = DeployedNode if is_deployed(context) else SimulatedNode
        self.node = kind(context, self.settings, str(self.config.get(keys.STORE, "")))
        self.client = self.node.number
        self._shard: Shard | None = None
        self.device = pick_device(self.settings.device, self.client)

    @property
    def spec(self) -> ModelSpec:
        return _spec(self.text(keys.SPEC))

    @property
    def shard(self) -> Shard:
        if not self._shard:
            self._shard = self.node.rows(str(self.config.get(keys.SPLIT, "train")), self.spec)
        return self._shard

    def text(self, key: str) -> str:
        return str(self.config[key])

    def digest(self) -> str:
        """The same for the same question, whatever the machine settings."""
        digest = hashlib.sha256((self.text(keys.QUESTION) + self.text(keys.SPEC)).encode())
        for record in (keys.FROZEN, keys.ARRAYS):
            for _, array in sorted(self.records[record].items()):
                digest.update(array.data)
        return digest.hexdigest()

    def model(self, spec: ModelSpec) -> Classifier:
        """With the server's filters, and any weights. Building a model takes as long as training
        a small client, so each thread keeps its last one."""
        if getattr(_this_thread, "kind", None) != (spec, self.device):
            _this_thread.model = Classifier(spec, None).to(self.device)
            _this_thread.tensors = _this_thread.model.state_dict()
            _this_thread.kind = (spec, self.device)
        for name, tensor in self.views(keys.FROZEN).items():
            _this_thread.tensors[name].copy_(tensor)
        return _this_thread.model

    def views(self, record: str) -> dict[str, Tensor]:
        return {name: npy.view(array.data) for name, array in self.records[record].items()}

    def tensors(self, record: str) -> dict[str, Tensor]:
        return self.copies(self.records[record]) if record in self.records else {}

    def copies(self, arrays: ArrayRecord) -> dict[str, Tensor]:
        """Copies, which torch aligns: products round differently at other addresses."""
        return {
            name: npy.view(array.data).to(self.device, copy=True) for name, array in arrays.items()
        }


_spec = lru_cache(maxsize=1)(ModelSpec.from_json)


@lru_cache(maxsize=1)
def _settings(text: str) -> Settings:
    return Settings.parse(json.loads(text))
