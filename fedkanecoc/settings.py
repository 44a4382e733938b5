"""Every setting, defined once. The command's flags and their help come from here."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fedkanecoc.data.catalogue import catalogue, supported_names
from fedkanecoc.errors import RunError

MAX_DEPTH, MAX_WIDTH = 20, 10_000


def _setting(group: str, text: str, only: Mapping[str, str] | None = None, **limits: Any) -> Any:
    """`only` says when the setting has an effect: other settings, and their values."""
    extra: dict[str, Any] = {"group": group, "only": dict(only or {})}
    return Field(description=text, json_schema_extra=extra, **limits)


_FEDERATED = {"mode": "federated"}
_SHARDED = {"mode": "federated local"}
_ALONE = {"mode": "centralized local"}
_ECOC = {"head": "ecoc"}
_BSPLINE = {"kan": "bspline"}
_FLOWER = {"engine": "flower"}


class Settings(BaseModel):
    """A whole run. Names are kebab-case outside Python. Build it with `Settings.parse`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    # fmt: off
    preset: Annotated[str, _setting("Run",
        "Named settings to start from. Anything set explicitly beats them.")] = ""
    mode: Annotated[Literal["federated", "centralized", "local"], _setting("Run",
        "Train across clients, on all rows in one place, or on each client alone.")] = "federated"
    seed: Annotated[int, _setting("Run",
        "Fixes the shards, codebook, starting weights, sampling and batches.",
        ge=0, lt=2**63)] = 0

    dataset: Annotated[str, _setting("Data",
        "A single-label 2D MedMNIST set, or digits, which needs no download.")] = "bloodmnist"
    data_dir: Annotated[str, _setting("Data",
        "Folder of the MedMNIST files. If empty, FEDKANECOC_DATA_DIR, else ~/.medmnist.")] = ""
    image_size: Annotated[int, _setting("Data",
        "Which MedMNIST file: 28, 64, 128 or 224 pixels a side.")] = 28

    clients: Annotated[int, _setting("Clients",
        "How many clients share the training rows.", _SHARDED, ge=1, le=100_000)] = 10
    partition: Annotated[Literal["dirichlet", "iid", "classes", "quantity"], _setting("Clients",
        "How rows are split: each class by one Dirichlet draw, evenly at random, a few classes "
        "per client, or in Dirichlet-drawn sizes.", _SHARDED)] = "dirichlet"
    alpha: Annotated[float, _setting("Clients",
        "The Dirichlet concentration. Smaller is more skewed.",
        _SHARDED | {"partition": "dirichlet quantity"}, ge=1e-9, le=1e12)] = 0.1
    classes_per_client: Annotated[int, _setting("Clients",
        "How many classes each client holds.", _SHARDED | {"partition": "classes"}, ge=1)] = 2
    participation: Annotated[float, _setting("Clients",
        "The share of clients sampled each round; at least one.", _FEDERATED, gt=0, le=1)] = 1.0
    quorum: Annotated[float, _setting("Clients",
        "The share of sampled clients that must send a valid update, or the run fails.",
        _FEDERATED, gt=0, le=1)] = 0.75
    timeout: Annotated[float, _setting("Clients",
        "Seconds without any reply, after which the awaited clients count as failed.",
        _FEDERATED, gt=0, le=43_200)] = 1800.0

    head: Annotated[Literal["ecoc", "softmax"], _setting("Model",
        "One KAN per code bit, or the vanilla KAN with a logit per class.")] = "ecoc"
    codebook: Annotated[Literal["designed", "random", "one-vs-all"], _setting("Model",
        "Codewords as far apart as possible, the paper's coin flips, or a bit per class.",
        _ECOC)] = "designed"
    bits: Annotated[int, _setting("Model",
        "The length of a codeword. If 0, two bits per class.", _ECOC, ge=0, le=1024)] = 0
    decoding: Annotated[Literal["soft", "hamming"], _setting("Model",
        "Weigh each bit by its confidence, or threshold it as the paper does.", _ECOC)] = "soft"
    features: Annotated[Literal["pixels"], _setting("Model",
        "What the KANs read.")] = "pixels"
    kan: Annotated[Literal["bspline", "fast", "faster"], _setting("Model",
        "Edge functions: B-splines, FastKAN's Gaussians or FasterKAN's tanh bumps.")] = "bspline"
    hidden: Annotated[str, _setting("Model",
        "The hidden widths of each KAN, such as 5 or 5,5. If empty, a single layer.")] = "5"
    grid: Annotated[int, _setting("Model",
        "Spline intervals on [-1, 1]; for fast and faster, the number of centres.",
        ge=1, le=1000)] = 5
    order: Annotated[int, _setting("Model",
        "The degree of the splines: 1 is linear, 3 is cubic.", _BSPLINE, ge=1, le=20)] = 3
    scale: Annotated[bool, _setting("Model",
        "Give each spline the paper's separate learned factor. Such splines cannot be averaged.",
        _BSPLINE | _ALONE)] = False
    centred: Annotated[bool, _setting("Model",
        "Take from each basis its mean over the grid, which steadies training.", _BSPLINE)] = True

    rounds: Annotated[int, _setting("Training",
        "Federated rounds.", _FEDERATED, ge=1, le=1_000_000)] = 70
    local_epochs: Annotated[int, _setting("Training",
        "Passes of a client over its shard in each round.", _FEDERATED, ge=1, le=10_000)] = 1
    epochs: Annotated[int, _setting("Training",
        "Passes over the rows.", _ALONE, ge=1, le=1_000_000)] = 100
    batch_size: Annotated[int, _setting("Training",
        "Rows per step.", ge=1, le=1_000_000)] = 64
    optimizer: Annotated[Literal["adam", "sgd"], _setting("Training",
        "A client starts it afresh each round.")] = "adam"
    learning_rate: Annotated[float, _setting("Training",
        "The step size at the start.", gt=0, le=1e30)] = 5e-4
    later_rate: Annotated[float, _setting("Training",
        "How many times larger the steps are in the layers after the first, which have few "
        "inputs.", gt=0, le=1e6)] = 10.0
    schedule: Annotated[Literal["cosine", "constant"], _setting("Training",
        "Whether the learning rate falls towards 0 over the rounds or epochs.")] = "cosine"
    augment: Annotated[bool, _setting("Training",
        "Flip and turn images at random, in the data sets where that keeps the label.")] = True
    balance_classes: Annotated[bool, _setting("Training",
        "Weigh each row inversely to its class's size among the rows at hand.")] = True
    logit_adjustment: Annotated[bool, _setting("Training",
        "In training, add each bit's log-odds among the rows at hand to its logit.")] = True

    strategy: Annotated[Literal["fedavg"], _setting("Server",
        "How updates are combined: a weighted mean per bit.", _FEDERATED)] = "fedavg"
    weighting: Annotated[Literal["balance", "examples"], _setting("Server",
        "A client's weight for a bit: p (1 - p), with p its share of ones, times its rows per "
        "step; or its rows, as in plain FedAvg.", _FEDERATED)] = "balance"
    server_momentum: Annotated[float, _setting("Server",
        "Momentum on the change that each round makes. 0 is plain FedAvg.",
        _FEDERATED, ge=0, lt=1)] = 0.85

    engine: Annotated[Literal["inprocess", "flower"], _setting("Machine",
        "Threads of this process, or a private Flower SuperLink with Ray.")] = "inprocess"
    workers: Annotated[int, _setting("Machine",
        "The most cores to use; 0 for all. It never changes the result.", ge=0)] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], _setting("Machine",
        "Where to train. auto takes a GPU if there is one.")] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16"], _setting("Machine",
        "The type of the first layer's products in training. auto is bfloat16 on processors "
        "that have it.")] = "auto"
    client_cpus: Annotated[int, _setting("Machine",
        "The cores that Ray reserves for each running client.", _FLOWER, ge=1)] = 1
    client_gpus: Annotated[float, _setting("Machine",
        "The share of a GPU that Ray reserves for each running client. If 0, the workers share "
        "whatever GPUs device allows.", _FLOWER, ge=0, le=1)] = 0.0
    # fmt: on

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check kebab-case `values`, naming every setting that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            raise RunError("\n".join(_explain(error) for error in invalid.errors())) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return tuple(int(width) for width in self.hidden.split(",") if width)

    def why_unused(self, name: str) -> str | None:
        """The other setting, if any, that leaves the one called `name` without effect."""
        values = self.to_dict()
        for other, allowed in describe(name)["only"].items():
            if values[other] not in allowed.split():
                return f"{other} is {values[other]}"
        return None

    @field_validator("*", mode="before")
    @classmethod
    def _as_its_kind(cls, value: Any, info: Any) -> Any:
        """Choices may be in any letter case. Pydantic alone would take `true` for the number 1."""
        kind = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and kind is not bool:
            raise ValueError("is not a true or false setting")
        return value.lower() if isinstance(value, str) and get_origin(kind) is Literal else value

    @field_validator("dataset")
    @classmethod
    def _is_known_dataset(cls, name: str) -> str:
        name = name.lower()
        if name == "digits" or name in supported_names():
            return name
        problem = "multi-label and 3D sets are not supported" if name in catalogue() else "unknown"
        raise ValueError(f"{problem}; choose from digits, {', '.join(supported_names())}")

    @field_validator("data_dir")
    @classmethod
    def _absolute_folder(cls, folder: str) -> str:
        folder = folder or os.environ.get("FEDKANECOC_DATA_DIR") or "~/.medmnist"
        return str(Path(os.path.expanduser(folder)).absolute())

    @field_validator("image_size")
    @classmethod
    def _is_published_size(cls, size: int) -> int:
        if size not in (28, 64, 128, 224):
            raise ValueError("should be 28, 64, 128 or 224")
        return size

    @field_validator("hidden", mode="before")
    @classmethod
    def _widths_as_text(cls, value: Any) -> str:
        """Text, because Flower's run config has no lists. 5, [5, 5] and "5, 5" all work."""
        widths = str(value).strip("[]() ").replace(",", " ").split()
        if len(widths) > MAX_DEPTH or not all(
            width.isdecimal() and 1 <= int(width) <= MAX_WIDTH for width in widths
        ):
            raise ValueError(f"should be up to {MAX_DEPTH} widths from 1 to {MAX_WIDTH}, like 5,5")
        return ",".join(widths)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.scale and self.kan == "bspline" and self.mode == "federated":
            raise ValueError(
                "scale: not possible in federated mode, because averaging a scale and its "
                "coefficients separately does not average the splines"
            )
        if self.kan != "bspline" and self.grid < 2:
            raise ValueError(f"grid: kan = {self.kan} needs at least 2 centres")
        if self.kan != "bspline" and 1 in self.hidden_widths:
            raise ValueError(f"hidden: the layer norm of kan = {self.kan} erases a width of 1")
        if self.client_gpus and self.device == "cpu":
            raise ValueError("client-gpus: no GPU can be used while device is cpu")
        return self


def sample_size(clients: int, participation: float) -> int:
    return max(1, round(participation * clients))


def setting_names() -> list[str]:
    return [str(field.alias) for field in Settings.model_fields.values()]


def describe(name: str) -> dict[str, Any]:
    """The `type`, `default`, `help`, `group` and `only` of a setting."""
    field = Settings.model_fields[name.replace("-", "_")]
    assert isinstance(field.json_schema_extra, dict)
    facts = {"type": field.annotation, "default": field.default, "help": field.description}
    return facts | field.json_schema_extra


def _explain(error: Mapping[str, Any]) -> str:
    message: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return f"{message}."
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), setting_names(), n=1)
        return f"{name}: no such setting." + (f" Did you mean {close[0]}?" if close else "")
    return f"{name} = {error['input']!r}: {message}."
