"""Every setting, defined once. The command's flags and their help come from here."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fedkanecoc import plugins
from fedkanecoc.data.catalogue import SIZES, catalogue, supported_names
from fedkanecoc.errors import RunError

MAX_DEPTH, MAX_WIDTH, MAX_REFINEMENTS = 20, 10_000, 8
FILE_KINDS = {".npz": "npz", ".csv": "table", ".tsv": "table", ".txt": "table"}
STRATEGIES = ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedprox", "scaffold", "oneshot")


def _setting(group: str, text: str, only: Mapping[str, str] | None = None, **limits: Any) -> Any:
    """`only` says when the setting has an effect: other settings, and the values that they have
    or, after `not`, lack."""
    extra: dict[str, Any] = {"group": group, "only": dict(only or {})}
    return Field(description=text, json_schema_extra=extra, **limits)


_FEDERATED = {"mode": "federated"}
_STEPS = {"strategy": "not oneshot"}
_ROUNDS = _FEDERATED | _STEPS
_SHARDED = {"mode": "federated local"}
_ALONE = {"mode": "centralized local"}
_ECOC = {"head": "ecoc"}
_BSPLINE = {"kan": "bspline"}
_TABLE = {"data": "table nodes"}
_IMAGES = {"data": "not table"}
_ATTACKED = _FEDERATED | {"attackers": "not 0"}
_TAMPERED = _ATTACKED | _STEPS | {"attack": "not flip-labels"}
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
        "A single-label 2D MedMNIST set; digits, which needs no download; or the path of your own "
        "npz file, image folder or CSV table. In a deployment, the server's own test data, or "
        "nodes if it has none.")] = "bloodmnist"
    data_dir: Annotated[str, _setting("Data",
        "Folder of the MedMNIST files. If empty, FEDKANECOC_DATA_DIR, else ~/.medmnist.")] = ""
    image_size: Annotated[int, _setting("Data",
        "Pixels a side: which MedMNIST file (28, 64, 128 or 224), or what a folder's images are "
        "resized to.", {"data": "medmnist folder nodes"}, ge=4, le=512)] = 28
    crop: Annotated[int, _setting("Data",
        "Cut a central square of this many pixels from each image first. If 0, take it whole.",
        {"data": "folder nodes"}, ge=0, le=100_000)] = 0
    turnable: Annotated[bool, _setting("Data",
        "Your images keep their label when flipped or turned, as cells do.",
        {"data": "folder npz nodes"})] = False
    label_column: Annotated[str, _setting("Data",
        "The column with the classes. If empty, label.", _TABLE)] = ""
    site_column: Annotated[str, _setting("Data",
        "The column with each row's site. Each site becomes a client.", _TABLE)] = ""
    ignore_columns: Annotated[str, _setting("Data",
        "Columns to leave out, such as name,date.", _TABLE)] = ""
    split_seed: Annotated[int, _setting("Data",
        "Fixes the splits that the data lacks. seed leaves them alone, so that runs share a test "
        "split.", {"data": "not medmnist"}, ge=0, lt=2**63)] = 0

    clients: Annotated[int, _setting("Clients",
        "How many clients share the training rows.", _SHARDED | {"partition": "not natural"},
        ge=1, le=100_000)] = 10
    partition: Annotated[Literal["dirichlet", "iid", "classes", "quantity", "natural"], _setting(
        "Clients",
        "How rows are split: each class by one Dirichlet draw, evenly at random, a few classes "
        "per client, in Dirichlet-drawn sizes, or by site.", _SHARDED)] = "dirichlet"
    alpha: Annotated[float, _setting("Clients",
        "The Dirichlet concentration. Smaller is more skewed.",
        _SHARDED | {"partition": "dirichlet quantity"}, ge=1e-9, le=1e12)] = 0.1
    classes_per_client: Annotated[int, _setting("Clients",
        "How many classes each client holds.", _SHARDED | {"partition": "classes"}, ge=1)] = 2
    participation: Annotated[float, _setting("Clients",
        "The share of clients sampled each round; at least one.", _ROUNDS, gt=0, le=1)] = 1.0
    quorum: Annotated[float, _setting("Clients",
        "The share of sampled clients that must send a valid update, or the run fails. Those that "
        "dropout and stragglers take do not count.",
        _FEDERATED, gt=0, le=1)] = 0.75
    timeout: Annotated[float, _setting("Clients",
        "Seconds without any reply, after which the awaited clients count as failed.",
        _FEDERATED, gt=0, le=43_200)] = 1800.0

    dropout: Annotated[float, _setting("Faults",
        "The share of the sampled clients that is away in each round.", _FEDERATED,
        ge=0, lt=1)] = 0.0
    stragglers: Annotated[float, _setting("Faults",
        "The share that trains, and then times out.", _ROUNDS, ge=0, lt=1)] = 0.0
    attackers: Annotated[int, _setting("Faults",
        "How many clients misbehave.", _FEDERATED, ge=0)] = 0
    attack: Annotated[Literal["sign-flip", "scale", "flip-labels"], _setting("Faults",
        "They reverse and enlarge their update, only enlarge it, or learn reversed labels.",
        _ATTACKED)] = "sign-flip"
    attack_scale: Annotated[float, _setting("Faults",
        "By how much they enlarge it.", _TAMPERED, gt=0, le=1e12)] = 10.0
    attack_bits: Annotated[str, _setting("Faults",
        "The bits that they corrupt, such as 0,3. If empty, all.", _TAMPERED)] = ""

    dp_epsilon: Annotated[float, _setting("Privacy",
        "Differential privacy for each training record, in all that leaves a client. If 0, none. "
        "It makes oneshot and 96 features the defaults.", ge=0, le=100)] = 0.0
    dp_delta: Annotated[float, _setting("Privacy",
        "Its delta, which should be below 1 over the number of records.",
        {"dp_epsilon": "not 0.0"}, ge=1e-12, le=1e-3)] = 1e-5

    head: Annotated[Literal["ecoc", "softmax"], _setting("Model",
        "One KAN per code bit, or the vanilla KAN with a logit per class.")] = "ecoc"
    codebook: Annotated[Literal["designed", "random", "one-vs-all"], _setting("Model",
        "Codewords as far apart as possible, the paper's coin flips, or a bit per class.",
        _ECOC)] = "designed"
    bits: Annotated[int, _setting("Model",
        "The length of a codeword. If 0, two bits per class.", _ECOC, ge=0, le=1024)] = 0
    decoding: Annotated[Literal["soft", "hamming"], _setting("Model",
        "Weigh each bit by its confidence, or threshold it as the paper does.", _ECOC)] = "soft"
    features: Annotated[Literal["filters", "pixels"], _setting("Model",
        "What the KANs read: a frozen filter bank that they share, or raw pixels.",
        _IMAGES)] = "filters"
    feature_count: Annotated[int, _setting("Model",
        "How many features the filter bank gives.", _IMAGES | {"features": "filters"},
        ge=1, le=20_000)] = 640
    kan: Annotated[Literal["bspline", "fast", "faster", "linear"], _setting("Model",
        "Edge functions: B-splines, FastKAN's Gaussians, FasterKAN's tanh bumps, or straight "
        "lines as a control.")] = "bspline"
    hidden: Annotated[str, _setting("Model",
        "The hidden widths of each KAN, such as 5 or 5,5. If empty, a single layer.")] = ""
    grid: Annotated[int, _setting("Model",
        "Spline intervals on [-1, 1]; for fast and faster, the number of centres. If 0, it is 4, "
        "or 16 where the closed form ties pixels in rings.",
        {"kan": "not linear"}, ge=0, le=1000)] = 0
    order: Annotated[int, _setting("Model",
        "The degree of the splines: 1 is linear, 3 is cubic.", _BSPLINE, ge=1, le=20)] = 2
    scale: Annotated[bool, _setting("Model",
        "Give each spline the paper's separate learned factor. Such splines cannot be averaged.",
        _BSPLINE | _ALONE)] = False
    centred: Annotated[bool, _setting("Model",
        "Take from each basis its mean over the grid, which steadies training.", _BSPLINE)] = True

    start: Annotated[Literal["closed-form", "random"], _setting("Training",
        "The weights before the first step: the least-squares fit, which a single layer has, or "
        "random ones.", _STEPS | {"kan": "bspline linear", "hidden": ""})] = "closed-form"
    rounds: Annotated[int, _setting("Training",
        "Federated rounds.", _ROUNDS, ge=1, le=1_000_000)] = 60
    local_epochs: Annotated[int, _setting("Training",
        "Passes of a client over its shard in each round.", _ROUNDS, ge=1, le=10_000)] = 1
    epochs: Annotated[int, _setting("Training",
        "Passes over the rows.", _ALONE | _STEPS, ge=1, le=1_000_000)] = 30
    batch_size: Annotated[int, _setting("Training",
        "Rows per step.", _STEPS, ge=1, le=1_000_000)] = 64
    optimizer: Annotated[Literal["auto", "adam", "sgd"], _setting("Training",
        "A client starts it afresh each round. auto is sgd for a single layer of B-splines or "
        "lines, else adam.", _STEPS)] = "auto"
    learning_rate: Annotated[float | Literal["auto"], _setting("Training",
        "The step size at the start. auto is 0.001 for adam; for sgd, 300 over the number of "
        "inputs, or 60 over it after the closed form.", _STEPS)] = "auto"
    schedule: Annotated[Literal["cosine", "constant"], _setting("Training",
        "Whether the learning rate falls towards 0 over the rounds or epochs.", _STEPS)] = "cosine"
    augment: Annotated[bool, _setting("Training",
        "Treat an image's flips and quarter turns alike, in the data sets where they keep the "
        "label.", _IMAGES)] = True
    balance_classes: Annotated[bool, _setting("Training",
        "Weigh each row inversely to its class's size among all clients' rows.")] = True
    logit_adjustment: Annotated[bool, _setting("Training",
        "In training, add each bit's log-odds among the rows at hand to its logit.",
        _STEPS)] = False

    strategy: Annotated[str, _setting("Server",
        f"One of {', '.join(STRATEGIES)}, or your own as module:function. oneshot is the closed "
        "form alone, in any mode.", _FEDERATED)] = "fedavgm"
    aggregator: Annotated[
        Literal["mean", "median", "trimmed-mean", "krum", "multi-krum", "clipped-mean"],
        _setting("Server", "How each bit's updates are combined. All but mean withstand bad "
        "clients, and make a random start the default.", _ROUNDS)] = "mean"
    bad_share: Annotated[float, _setting("Server",
        "The share of bad clients to allow for.",
        _ROUNDS | {"aggregator": "trimmed-mean krum multi-krum"}, ge=0, lt=0.5)] = 0.2
    weighting: Annotated[Literal["per-step", "balance", "examples"], _setting("Server",
        "A client's weight for a bit: its rows per step; those times p (1 - p), with p its share "
        "of ones; or its rows, as in plain FedAvg.", _ROUNDS | {"aggregator": "mean"})] = "per-step"
    server_momentum: Annotated[float | Literal["auto"], _setting("Server",
        "Momentum on the change that each round makes. auto is 0.9 for fedavgm, fedadam and "
        "fedyogi, and 0 for the others.", _ROUNDS)] = "auto"
    server_rate: Annotated[float, _setting("Server",
        "The server's step size under fedadam and fedyogi.",
        _FEDERATED | {"strategy": "not fedavg fedavgm fedprox scaffold oneshot"},
        gt=0, le=1e6)] = 0.1
    proximal_mu: Annotated[float, _setting("Server",
        "How hard fedprox pulls a client towards the server's model.",
        _FEDERATED | {"strategy": "not fedavg fedavgm fedadam fedyogi scaffold oneshot"},
        ge=0, le=1e6)] = 0.01
    bit_share: Annotated[float, _setting("Server",
        "The share of the bits that a client gets, trains and sends back in a round; at least "
        "one.", _ROUNDS | _ECOC, gt=0, le=1)] = 1.0
    upload: Annotated[Literal["float32", "float16"], _setting("Server",
        "The type of the numbers in a round's updates.", _ROUNDS)] = "float32"
    refine_after: Annotated[str, _setting("Server",
        "The rounds after which the server halves the spline intervals, such as 10,20.",
        _ROUNDS | _BSPLINE)] = ""

    engine: Annotated[Literal["inprocess", "flower"], _setting("Machine",
        "Threads of this process, or a private Flower SuperLink with Ray.")] = "inprocess"
    workers: Annotated[int, _setting("Machine",
        "The most cores to use; 0 for all. It never changes the result.", ge=0)] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], _setting("Machine",
        "Where to train. auto takes a GPU if there is one.")] = "auto"
    tensorboard: Annotated[bool, _setting("Machine",
        "Also log each round or epoch for TensorBoard, in the run folder.")] = False
    ray_address: Annotated[str, _setting("Machine",
        "HOST:PORT of a Ray cluster that this machine is a node of. If empty, a private Ray is "
        "started.", _FLOWER)] = ""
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
    def data(self) -> str:
        """The kind of `dataset`: digits, medmnist, nodes, npz, table or folder."""
        if not (path := Path(self.dataset)).is_absolute():
            return self.dataset if self.dataset in ("digits", "nodes") else "medmnist"
        return FILE_KINDS.get(path.suffix.lower(), "folder")

    @property
    def data_name(self) -> str:
        """Without the folders, which say more about a machine than about the data."""
        return Path(self.dataset).name

    @property
    def ignored(self) -> list[str]:
        return [name.strip() for name in self.ignore_columns.split(",") if name.strip()]

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return tuple(int(width) for width in self.hidden.split(",") if width)

    @property
    def refinement_rounds(self) -> tuple[int, ...]:
        rounds = "" if self.why_unused("refine-after") else self.refine_after
        return tuple(int(number) for number in rounds.split(",") if number)

    @property
    def attacked_bits(self) -> tuple[int, ...]:
        return tuple(int(bit) for bit in self.attack_bits.split(",") if bit)

    @property
    def convex(self) -> bool:
        """Whether the logits are linear in the coefficients."""
        return self.kan in ("bspline", "linear") and not self.hidden

    @property
    def closed_form(self) -> bool:
        return self.convex and (self.start == "closed-form" or self.strategy == "oneshot")

    def why_unused(self, name: str) -> str | None:
        """The other setting, if any, that leaves the one called `name` without effect."""
        if (name, self.strategy) == ("strategy", "oneshot"):
            return None
        for other, condition in describe(name)["only"].items():
            value, words = getattr(self, other), condition.split(" ")
            if (str(value) in words) == (words[0] == "not"):
                return f"{other.replace('_', '-')} is {value}"
        return None

    def effective(self) -> dict[str, Any]:
        """The settings that decide what a run means, wherever it runs."""
        return {
            name: value
            for name, value in self.to_dict().items()
            if describe(name)["group"] != "Machine"
            if name not in ("preset", "data-dir", "timeout") and not self.why_unused(name)
        }

    def fixed(self) -> dict[str, Any]:
        """Those that a run must keep when it is resumed. Its data may move."""
        return {k: v for k, v in self.effective().items() if k not in ("dataset", "quorum")}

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
        if name.lower() in ("digits", "nodes", *supported_names()):
            return name.lower()
        # A full path may be another machine's.
        if name and ((path := Path(os.path.expanduser(name))).is_absolute() or path.exists()):
            return os.path.abspath(path)
        if name.lower() in catalogue():
            raise ValueError("multi-label and 3D sets are not supported")
        raise ValueError(f"no such file or folder, nor digits, {', '.join(supported_names())}")

    @field_validator("data_dir")
    @classmethod
    def _absolute_folder(cls, folder: str) -> str:
        folder = folder or os.environ.get("FEDKANECOC_DATA_DIR") or "~/.medmnist"
        return str(Path(os.path.expanduser(folder)).absolute())

    @field_validator("hidden", mode="before")
    @classmethod
    def _widths_as_text(cls, value: Any) -> str:
        return _list_as_text(value, MAX_DEPTH, MAX_WIDTH, "widths")

    @field_validator("refine_after", mode="before")
    @classmethod
    def _rounds_as_text(cls, value: Any) -> str:
        return _list_as_text(value, MAX_REFINEMENTS, 1_000_000, "rounds")

    @field_validator("attack_bits", mode="before")
    @classmethod
    def _bits_as_text(cls, value: Any) -> str:
        return _list_as_text(value, 1024, 1023, "bits", least=0)

    @field_validator("ray_address")
    @classmethod
    def _is_host_and_port(cls, address: str) -> str:
        if address and not (
            (match := re.fullmatch(r"[\w.-]+:(\d+)", address)) and int(match[1]) < 2**16
        ):
            raise ValueError("should be HOST:PORT, as given to ray start")
        return address

    @field_validator("strategy")
    @classmethod
    def _is_known_strategy(cls, name: str) -> str:
        if ":" in name:
            return plugins.locate(name)
        if name.lower() not in STRATEGIES:
            raise ValueError(
                f"unknown; choose from {', '.join(STRATEGIES)}, or module:function. "
                "Robust rules go in aggregator"
            )
        return name.lower()

    @field_validator("server_momentum", mode="before")
    @classmethod
    def _is_a_momentum(cls, value: Any) -> float | str:
        return _auto_or_number(value, lambda x: 0 <= x < 1, "at least 0 and less than 1")

    @field_validator("learning_rate", mode="before")
    @classmethod
    def _is_a_rate(cls, value: Any) -> float | str:
        return _auto_or_number(value, lambda x: 0 < x <= 1e30, "greater than 0 and at most 1e30")

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.data == "medmnist" and self.image_size not in SIZES:
            raise ValueError("image-size: should be 28, 64, 128 or 224 for a MedMNIST set")
        if self.scale and self.kan == "bspline" and self.mode == "federated":
            raise ValueError(
                "scale: not possible in federated mode, because averaging a scale and its "
                "coefficients separately does not average the splines"
            )
        if self.kan in ("fast", "faster") and self.grid == 1:
            raise ValueError(f"grid: kan = {self.kan} needs at least 2 centres")
        if self.kan in ("fast", "faster") and 1 in self.hidden_widths:
            raise ValueError(f"hidden: the layer norm of kan = {self.kan} erases a width of 1")
        if self.strategy == "oneshot" and not self.convex:
            raise ValueError(
                "strategy: oneshot needs a single layer of B-splines or lines, so an empty hidden "
                "and kan = bspline or linear"
            )
        if self.dp_epsilon and (self.mode, self.strategy) != ("federated", "oneshot"):
            raise ValueError("dp-epsilon: only mode = federated with strategy = oneshot is private")
        if self.dp_epsilon and self.data == "nodes":
            raise ValueError(
                "dp-epsilon: the nodes' class names and scores are not private, so the server "
                "needs a dataset of its own"
            )
        if self.dropout + self.stragglers >= 1:
            raise ValueError("stragglers: with dropout, it would leave no client")
        if self.attackers > self.clients:
            raise ValueError(f"attackers: more than the {self.clients} clients")
        refinements = self.refinement_rounds
        if len(set(refinements)) < len(refinements) or max(refinements, default=0) >= self.rounds:
            raise ValueError(f"refine-after: should be different rounds before round {self.rounds}")
        if self.ray_address and self.engine != "flower":
            raise ValueError("ray-address: needs engine = flower")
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


def _auto_or_number(value: Any, allowed: Callable[[float], bool], wanted: str) -> float | str:
    text = str(value).lower()
    with suppress(ValueError):
        if text == "auto" or allowed(float(text)):
            return text if text == "auto" else float(text)
    raise ValueError(f"should be auto, or {wanted}")


def _list_as_text(value: Any, most: int, largest: int, things: str, least: int = 1) -> str:
    """Text, because Flower's run config has no lists. 5, [5, 10] and "5, 10" all work."""
    numbers = str(value).strip("[]() ").replace(",", " ").split()
    if len(numbers) > most or not all(
        n.isdecimal() and least <= int(n) <= largest for n in numbers
    ):
        raise ValueError(f"should be up to {most} {things} from {least} to {largest}, like 5,10")
    return ",".join(numbers)


def _explain(error: Mapping[str, Any]) -> str:
    message: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return f"{message}."
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), setting_names(), n=1)
        return f"{name}: no such setting." + (f" Did you mean {close[0]}?" if close else "")
    return f"{name} = {error['input']!r}: {message}."
