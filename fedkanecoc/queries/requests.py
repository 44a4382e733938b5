"""Requests between processes. A node runs only the queries that are listed here."""

from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.masked_queries import Introduce, Masked, Terms, Unmask
from fedkanecoc.federation.query import Query, Request, Summable
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.kinds import build_model
from fedkanecoc.models.modules import ModuleModel
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries import evaluation, moments, normal_equations, personal, private, training
from fedkanecoc.queries.hinge import SumHingeLoss
from fedkanecoc.queries.private_gradient import NoisyGradient

_IS_MASKED = "is-masked"

QUERIES: dict[str, type[Query[Any]]] = {
    query.__name__: query
    for query in (
        moments.CountClasses,
        moments.MeasureFeatures,
        moments.CountColumnValues,
        moments.MeasureTraits,
        normal_equations.SumNormalEquations,
        normal_equations.MultiplyKnown,
        SumHingeLoss,
        training.TrainLocally,
        evaluation.Evaluate,
        personal.TryPersonal,
        personal.BuildPersonal,
        *private.OF_ALL_ROWS,
        NoisyGradient,
        Introduce,
        Unmask,
    )
}


def encode_request(request: Request) -> wire.Packet:
    if isinstance(masked := request.query, Masked):
        inner = encode_request(Request(masked.query, request.model))
        terms = wire.encode(masked.terms)
        both = {**inner.config, **terms.config, _IS_MASKED: True}
        return wire.Packet(both, {**inner.tensors, **terms.tensors})
    (config, tensors), (frozen, trained) = wire.encode(request.query), request.model_tensors()
    names = {wire.QUERY: type(request.query).__name__, wire.SPEC: request.model.spec.to_json()}
    return wire.Packet({**config, **names}, {**tensors, wire.FROZEN: frozen, wire.ARRAYS: trained})


def decode_request(packet: wire.Packet, factory: Factory | None) -> Request:
    name = packet.config[wire.QUERY]
    if name not in QUERIES:
        raise RunError(f"it knows no query {name!r}")
    model = build_model(ModelSpec.from_json(packet.config[wire.SPEC]), factory=factory)
    digest = model.spec.module and model.spec.module.untrained_digest
    if isinstance(model, ModuleModel) and model.untrained_digest() != digest:
        raise RunError("its module has other frozen weights than the server's")
    request = Request(wire.decode(QUERIES[name], packet), model)
    frozen, trained = packet.tensors[wire.FROZEN], packet.tensors[wire.ARRAYS]
    for sent, expected in zip((frozen, trained), request.model_tensors(), strict=True):
        if wire.shapes_of(sent) != wire.shapes_of(expected):
            raise RunError("the tensors that it was sent do not fit the model")
    for key, tensor in request.model_tensors()[0].items():
        tensor.copy_(frozen[key])
    model.set_weights(trained)
    if not packet.config.get(_IS_MASKED):
        return request
    if not isinstance(request.query, Summable):
        raise RunError(f"the replies to {name} cannot be added up")
    return Request(Masked(request.query, wire.decode(Terms, packet)), model)
