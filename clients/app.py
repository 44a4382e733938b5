"""The ClientApp: decodes a query, has the node's client answer it, and encodes the reply."""

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from clients.node import DeployedNode, SimulatedNode, is_deployed, node_for
from clients.replies import read_packet, reply_with, to_arrays
from fedkanecoc import npy
from fedkanecoc.errors import RunError
from fedkanecoc.factory import module_factory
from fedkanecoc.federation import wire
from fedkanecoc.federation.client import NOT_PRIVATE
from fedkanecoc.federation.cohorts import work_as_cohort
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.query import Request
from fedkanecoc.hardware import standard_torch
from fedkanecoc.queries.requests import decode_request

app = ClientApp()


@app.query()
def identify(message: Message, context: Context) -> Message:
    keys = () if is_deployed(context) else (wire.CLIENT, wire.CLIENT_COUNT)
    return reply_with(
        message, wire.Packet({key: int(context.node_config[key]) for key in keys}, {})
    )


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    node = node_for(context, read_packet(message).config)
    if node.settings.dp_epsilon:
        raise RunError(NOT_PRIVATE)
    assert isinstance(node, DeployedNode)
    return reply_with(message, wire.Packet(node.description(), {}))


@app.query("sum")
@app.train()
def answer(message: Message, context: Context) -> Message:
    try:
        with standard_torch():
            return reply_with(message, _answer(read_packet(message), context))
    except Exception as error:
        reason, cause = Failure.from_error(error)
        return Message(Error(wire.FIRST_CAUSE_CODE + cause, reason), reply_to=message)


def _answer(packet: wire.Packet, context: Context) -> wire.Packet:
    node = node_for(context, packet.config)
    query, model = decode_request(packet, module_factory(node.settings))
    if wire.COHORT in packet.config:
        if not isinstance(node, SimulatedNode):
            raise RunError("a deployed node answers only for itself")
        cohort = dict.fromkeys(packet.config[wire.COHORT], Request(query, model))
        return work_as_cohort(cohort, node.all_clients(model.spec.schema)).encode()

    client = node.client(model.spec.schema, with_rows=query.needs_rows)
    # Flower's state follows a client from worker to worker, also where no folder does.
    memories = context.state.array_records
    client.store.in_memory = {name: npy.views(record) for name, record in memories.items()}
    reply = client.answer(query, model)
    context.state.clear()
    context.state.update({name: to_arrays(kept) for name, kept in client.store.in_memory.items()})
    client.store.in_memory = {}
    return wire.encode(reply)
