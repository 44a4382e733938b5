"""Between Flower's messages and packets, on a client."""

from collections.abc import Sequence

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedkanecoc import npy
from fedkanecoc.federation import wire
from fedkanecoc.models.model import Weights
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries.updates import ClientUpdate
from fedkanecoc.tensors import Tensors


def update_reply(
    message: Message,
    spec: ModelSpec,
    weights: Weights,
    examples: int,
    loss: float,
    bit_weights: Sequence[float] = (),
    steps: int = 1,
) -> Message:
    """The reply that `PerBitFedAvg` expects from a client of your own.

    Args:
        message: The one that is answered.
        spec: Of the model that was trained.
        weights: As `model.weights()` gives them.
        examples: The client's training rows.
        loss: Its training loss.
        bit_weights: How much the client counts for each bit. By default, its rows.
        steps: The optimiser steps that it took, which FedNova needs.
    """
    config = message.content.config_records[wire.CONFIG]
    update = ClientUpdate(
        int(str(config["server-round"])),
        spec.fingerprint,
        examples,
        steps,
        shared_loss=float(loss),
        local_loss=float(loss),
        bit_weights=tuple(map(float, bit_weights)) or (float(examples),) * spec.blocks,
        arrays=weights,
    )
    return reply_with(message, wire.encode(update))


def read_packet(message: Message) -> wire.Packet:
    tensors = {name: npy.views(record) for name, record in message.content.array_records.items()}
    return wire.Packet(message.content.config_records[wire.CONFIG], tensors)


def reply_with(message: Message, packet: wire.Packet) -> Message:
    content = RecordDict({name: to_arrays(group) for name, group in packet.tensors.items()})
    content[wire.CONFIG] = ConfigRecord(dict(packet.config))
    return Message(content, reply_to=message)


def to_arrays(tensors: Tensors) -> ArrayRecord:
    return ArrayRecord({name: Array(**npy.encode(tensor)) for name, tensor in tensors.items()})
