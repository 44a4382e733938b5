"""The ClientApp. All that leaves a client is in the two replies built here."""

import json
from functools import lru_cache

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from clients.shard import own_shard
from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_recipe
from fedkanecoc.hardware import one_thread_per_operation, pick_device
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.training.loop import Trainer

app = ClientApp()


@app.query()
def answer_roll_call(message: Message, context: Context) -> Message:
    place = {key: int(context.node_config[key]) for key in (keys.CLIENT, keys.CLIENT_COUNT)}
    return Message(RecordDict({keys.ROLL: ConfigRecord({**place})}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    config = message.content.config_records[keys.CONFIG]
    settings, spec = _read_task(str(config[keys.SETTINGS]), str(config[keys.SPEC]))
    server_round, client = int(str(config[keys.ROUND])), int(context.node_config[keys.CLIENT])
    dataset = load_dataset(settings)
    shard = own_shard(dataset, settings, client)
    device = pick_device(settings.device)
    arrays = message.content.array_records[keys.ARRAYS]
    # Copies, which torch aligns: products round differently at other addresses.
    weights = {name: torch.tensor(array.numpy(), device=device) for name, array in arrays.items()}

    with one_thread_per_operation():
        model = Classifier.around(spec, weights)
        trainer = Trainer(model, shard.images, shard.labels, make_recipe(settings, dataset))
        rng = generator(settings.seed, "batches", server_round, client)
        progress = (server_round - 1) / settings.rounds
        losses = [trainer.epoch(rng, progress) for _ in range(settings.local_epochs)]

    rows = len(shard.labels)
    bit_weights = [float(rows)] * model.head.networks
    if settings.weighting == "balance":
        # A large client takes more steps, so its rows already count in the size of its update.
        per_step = min(rows, settings.batch_size)
        bit_weights = (per_step * model.head.label_variance(trainer.class_counts)).tolist()
    report = RecordDict(
        {
            keys.ARRAYS: ArrayRecord(torch_state_dict=model.state_dict()),
            keys.CONFIG: ConfigRecord({keys.FINGERPRINT: model.spec.fingerprint}),
            keys.METRICS: MetricRecord(
                {keys.EXAMPLES: rows, keys.LOSS: losses[-1], keys.BIT_WEIGHTS: bit_weights}
            ),
        }
    )
    return Message(report, reply_to=message)


@lru_cache(maxsize=1)
def _read_task(settings: str, spec: str) -> tuple[Settings, ModelSpec]:
    return Settings.parse(json.loads(settings)), ModelSpec.from_json(spec)
