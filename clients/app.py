"""The ClientApp. All that leaves a client is in the three replies built here."""

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from clients.replies import record, update_reply
from clients.task import Task
from clients.training import train_round
from fedkanecoc import messages as keys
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
    return Message(RecordDict({keys.ARRAYS: record(sums)}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    task = Task(message, context)
    with one_thread_per_operation():
        outcome = train_round(task, context.state)
    (name, weights), *memory = outcome.arrays.items()
    rows = len(task.shard.labels)
    reply = update_reply(message, task.spec, weights, rows, outcome.loss, outcome.bit_weights, name)
    reply.content.update({name: record(tensors) for name, tensors in memory})
    return reply
