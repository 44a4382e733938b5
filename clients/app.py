"""The ClientApp. All that leaves a client is in the four replies built here."""

import json

from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from clients.node import DeployedNode, is_deployed
from clients.replies import record, update_reply
from clients.sums import exact_sums, private_sums
from clients.task import Task
from clients.training import train_round
from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.hardware import standard_torch

app = ClientApp()


@app.query()
def answer_roll_call(message: Message, context: Context) -> Message:
    known = () if is_deployed(context) else (keys.CLIENT, keys.CLIENT_COUNT)
    place = ConfigRecord({key: int(context.node_config[key]) for key in known})
    return Message(RecordDict({keys.ROLL: place}), reply_to=message)


@app.query(keys.SCHEMA)
def describe_data(message: Message, context: Context) -> Message:
    node = _without_privacy(Task(message, context)).node
    assert isinstance(node, DeployedNode)
    dataset = node.dataset(None)
    facts = {keys.SCHEMA: dataset.schema.to_json(), keys.LEFT_OUT: json.dumps(dataset.left_out)}
    return Message(RecordDict({keys.CONFIG: ConfigRecord({**facts})}), reply_to=message)


@app.query(keys.SUMS)
def add_up(message: Message, context: Context) -> Message:
    task, content = Task(message, context), RecordDict()
    with standard_torch():
        if task.settings.dp_epsilon:
            sums, spent = private_sums(task)
            content[keys.METRICS] = MetricRecord({keys.SPENT: spent})
        else:
            sums = exact_sums(task)
    content[keys.ARRAYS] = record(sums)
    return Message(content, reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    task = _without_privacy(Task(message, context))
    with standard_torch():
        outcome = train_round(task, context.state)
    (name, weights), *memory = outcome.arrays.items()
    rows = len(task.shard.labels)
    reply = update_reply(message, task.spec, weights, rows, outcome.loss, outcome.bit_weights, name)
    reply.content.update({name: record(tensors) for name, tensors in memory})
    return reply


def _without_privacy(task: Task) -> Task:
    if task.settings.dp_epsilon:
        raise RunError(keys.NOT_PRIVATE)
    return task
