"""The ClientApp. All that leaves a client is in the three replies built here."""

from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import Tensor

from clients.task import Task
from clients.training import train_round
from fedkanecoc import messages as keys
from fedkanecoc import npy
from fedkanecoc.fitting.sums import QUESTIONS
from fedkanecoc.hardware import one_thread_per_operation

app = ClientApp()


@app.query()
def answer_roll_call(message: Message, context: Context) -> Message:
    place = {key: int(context.node_config[key]) for key in (keys.CLIENT, keys.CLIENT_COUNT)}
    return Message(RecordDict({keys.ROLL: ConfigRecord({**place})}), reply_to=message)


@app.query(keys.SUMS)
def add_up(message: Message, context: Context) -> Message:
    task = Task(message, context)
    with one_thread_per_operation():
        model = task.model(task.spec)
        sums = QUESTIONS[task.text(keys.QUESTION)](model, task.shard, task.tensors(keys.ARRAYS))
    return Message(RecordDict({keys.ARRAYS: _record(sums)}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    task = Task(message, context)
    with one_thread_per_operation():
        outcome = train_round(task, context.state)
    report = RecordDict({name: _record(tensors) for name, tensors in outcome.arrays.items()})
    report[keys.CONFIG] = ConfigRecord({keys.FINGERPRINT: task.spec.fingerprint})
    report[keys.METRICS] = MetricRecord(
        {
            keys.EXAMPLES: len(task.shard.labels),
            keys.LOSS: outcome.loss,
            keys.BIT_WEIGHTS: outcome.bit_weights,
        }
    )
    return Message(report, reply_to=message)


def _record(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(**npy.encode(tensor)) for name, tensor in tensors.items()})
