"""Every setting, defined once. The command's flags and their help come from here."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fedkanecoc.settings.conditions import Condition, either, unless, when

STRATEGIES = (
    *("fedavg", "fedavgm", "fedadam", "fedyogi", "fedprox", "scaffold"),
    *("fedlc", "moon", "fednova", "oneshot", "dp-sgd"),
)
MODULES = ("mlp", "cnn", "resnet18")
DRAWN_PARTITIONS = ("dirichlet", "iid", "classes", "quantity")
LARGEST_FILTER_SIDE = 64  # pixels; more cost time and add little
CODEBOOKS = ("designed", "random", "one-vs-all")


def _setting(group: str, text: str, *conditions: Condition, **limits: Any) -> Any:
    """The setting has an effect only if all `conditions` are met."""
    extra: dict[str, Any] = {"group": group, "conditions": conditions}
    return Field(description=text, json_schema_extra=extra, **limits)


_FEDERATED = when("mode", "federated")
_SHARDED = when("mode", "federated", "local")
_DEALT = either(_SHARDED, unless("feature_shift", 0))  # a shift is by client, in any mode
_ALONE = when("mode", "centralized", "local")
_STEPS = unless("strategy", "oneshot")
_ROUNDS = _FEDERATED, _STEPS
_LOCAL_STEPS = unless("strategy", "oneshot", "dp-sgd")  # which the server takes itself
_AVERAGING = _FEDERATED, _LOCAL_STEPS
_PRIVATE = unless("dp_epsilon", 0)
_MAYBE_MASKED = unless("secure_aggregation", "false")
_ECOC = when("head", "ecoc")
_KAN = when("model", "kan")
_BANK = _KAN, when("stem", "")  # whose bits share nothing that is trained
_BSPLINE = _KAN, when("kan", "bspline")
_TABLE = when("data", "table", "list", "nodes")
_FILES = when("data", "folder", "list", "nodes")
_FEATURES = unless("data", "table"), unless("features", "pixels")
_FOLDER = when("data", "folder", "nodes")
_IMAGES = unless("data", "table")
# Without rounds there are no updates to tamper with, but the other attacks reach the sums.
_ATTACKABLE = _FEDERATED, either(_LOCAL_STEPS, when("attack", "flip-labels", "false-sums"))
_TAMPERED = *_ATTACKABLE, unless("attackers", 0), unless("attack", "flip-labels")
_FLOWER = when("engine", "flower")


def _strategy(*names: str) -> Condition:
    """One of these, or a user's own, which may read any setting."""
    return unless("strategy", *(name for name in STRATEGIES if name not in names))


class Fields(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="allow",  # the settings that users' functions declare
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
        "A MedMNIST set; digits, which needs no download; or the path of your own "
        "npz file, image folder, table or folder of tables; or FILE.py:FUNCTION that gives arrays "
        "or a torch Dataset. In a deployment, the server's own test data, or nodes if it has none."
        )] = "bloodmnist"
    data_dir: Annotated[str, _setting("Data",
        "Folder of the MedMNIST files. If empty, FEDKANECOC_DATA_DIR, else ~/.medmnist.")] = ""
    image_size: Annotated[int, _setting("Data",
        "Pixels a side: which MedMNIST file (28, 64, 128 or 224), or what a folder's images are "
        "resized to. For those, the default is their own size, up to what the features can use.",
        when("data", "medmnist", "folder", "list", "nodes"), ge=4, le=512)] = 28
    layout: Annotated[str, _setting("Data",
        "What the levels of a folder are, apart from the splits: site/class, class/site, "
        "class/patient, site/class/patient and so on. auto reads it from their names.",
        _FOLDER)] = "auto"
    crop: Annotated[int, _setting("Data",
        "Cut a central square of this many pixels from each image first. If 0, take it whole.",
        _FILES, ge=0, le=100_000)] = 0
    site_crops: Annotated[str, _setting("Data",
        "Other crops for some sites, such as "
        "north=200,south=360.", when("data", "folder", "list"))] = ""
    turnable: Annotated[Literal["auto", "true", "false"], _setting("Data",
        "Whether the images keep their label when flipped or turned, as cells do. auto lets the "
        "closed form try both.", unless("data", "table", "digits"))] = "auto"
    image_column: Annotated[str, _setting("Data",
        "The column of a table that lists image files, with paths from the table's folder. If "
        "empty, such a column is recognised.", _TABLE)] = ""
    label_column: Annotated[str, _setting("Data",
        "The column with the classes; or for multi-label data, one for each finding, as a,b,c. If "
        "empty, label.", _TABLE)] = ""
    site_column: Annotated[str, _setting("Data",
        "The column with each row's site. Each site becomes a client.", _TABLE)] = ""
    group_column: Annotated[str, _setting("Data",
        "The column with each row's patient. If empty, one such as patient_id is recognised.",
        _TABLE)] = ""
    ignore_columns: Annotated[str, _setting("Data",
        "Columns to leave out, such as name,date.", _TABLE)] = ""
    keep_columns: Annotated[str, _setting("Data",
        "Columns to train on although they look like identifiers.", _TABLE)] = ""
    category_columns: Annotated[str, _setting("Data",
        "Columns whose numbers are codes for categories, as those of diagnoses are.", _TABLE)] = ""
    split_by: Annotated[Literal["group", "row"], _setting("Data",
        "group keeps a patient's rows in one split and one client, and copies in one split. row "
        "does not, which inflates the scores.", unless("data", "medmnist"))] = "group"
    split_seed: Annotated[int, _setting("Data",
        "Fixes the splits that the data lacks. seed leaves them alone, so that runs share a test "
        "split.", either(unless("data", "medmnist"), unless("folds", 0)), ge=0, lt=2**63)] = 0
    folds: Annotated[int, _setting("Data",
        "For cross-validation: pool all splits, and deal the rows into so many folds. If 0, the "
        "usual splits.", ge=0, le=100)] = 0
    fold: Annotated[int, _setting("Data",
        "The fold that is the test split, from 0.", unless("folds", 0), ge=0)] = 0

    clients: Annotated[int, _setting("Clients",
        "How many clients share the training rows.", _DEALT,
        unless("partition_kind", "natural", "csv"),
        ge=1, le=100_000)] = 10
    partition: Annotated[str, _setting("Clients",
        "How rows are divided among the clients. dirichlet: each class by one Dirichlet draw. iid: "
        "evenly at random. classes: a few classes each. quantity: in Dirichlet-drawn sizes. "
        "natural: by site, the default for data with sites. Or your own, as FILE.csv or "
        "FILE.py:FUNCTION.", _DEALT)] = "dirichlet"
    alpha: Annotated[float, _setting("Clients",
        "The Dirichlet concentration. Smaller is more skewed.",
        _DEALT, when("partition", "dirichlet", "quantity"), ge=1e-9, le=1e12)] = 0.1
    classes_per_client: Annotated[int, _setting("Clients",
        "How many classes each client holds.",
        _DEALT, when("partition", "classes"), ge=1)] = 2
    participation: Annotated[float, _setting("Clients",
        "The share of clients sampled each round; at least one.", *_AVERAGING, gt=0, le=1)] = 1.0
    quorum: Annotated[float, _setting("Clients",
        "The share of sampled clients that must send a valid update, or the run fails. Those that "
        "dropout and stragglers take do not count.",
        _FEDERATED, gt=0, le=1)] = 0.75
    timeout: Annotated[float, _setting("Clients",
        "Seconds to wait for clients that are silent or away, before they count as failed.",
        _FEDERATED, gt=0, le=43_200)] = 1800.0

    feature_shift: Annotated[float, _setting("Sites",
        "Give each client's images a colour, blur and zoom of its own. 1 is about as much as labs "
        "differ.", _IMAGES, ge=0, le=3)] = 0.0
    hold_out_site: Annotated[str, _setting("Sites",
        "A site, or a simulated client's number. It trains nothing, and all its rows are the test "
        "split.")] = ""
    harmonise: Annotated[bool, _setting("Sites",
        "Let the held-out site adapt the model's answers to its images, without labels.",
        unless("hold_out_site", ""), _IMAGES)] = True
    without_sites: Annotated[str, _setting("Sites",
        "Sites or clients whose rows are left out altogether, such as north,south.")] = ""
    added_sites: Annotated[str, _setting("Sites",
        "Further sites with data of their own, as NAME=PATH;NAME=PATH.")] = ""
    balance_sites: Annotated[bool, _setting("Sites",
        "Keep the closed form from learning a site's mix of classes from the look of its images.",
        _FEDERATED, when("partition", "natural"), _IMAGES, when("closed_form", True),
        when("balance_classes", True), when("dp_epsilon", 0))] = True
    personalize: Annotated[
        Literal["false", "true", "closed-form", "fine-tune", "fedper", "fedbn", "ditto"],
        _setting("Sites", "Also give each client a model of its own. true is closed-form for a "
        "single layer of B-splines or lines, and else fine-tune.", _FEDERATED)] = "false"
    personal_strength: Annotated[float | Literal["auto"], _setting("Sites",
        "How hard a personal model is pulled towards the shared one. auto is chosen on validation "
        "rows for closed-form, and is 0.1 for ditto.",
        _FEDERATED, when("personal_method", "closed-form", "ditto"))] = "auto"
    sensitivity: Annotated[float, _setting("Sites",
        "Set each class's threshold so that it has this sensitivity on the validation split. If "
        "0, so that the sum of sensitivity and specificity is greatest.", ge=0, le=1)] = 0.0

    dropout: Annotated[float, _setting("Faults",
        "The share of the sampled clients that is away in each round.", _FEDERATED,
        ge=0, lt=1)] = 0.0
    stragglers: Annotated[float, _setting("Faults",
        "The share that trains, and then times out.", *_AVERAGING, ge=0, lt=1)] = 0.0
    attackers: Annotated[int, _setting("Faults",
        "How many clients misbehave.", *_ATTACKABLE, ge=0)] = 0
    attack: Annotated[Literal["sign-flip", "scale", "flip-labels", "false-sums"], _setting("Faults",
        "They reverse and enlarge their update, only enlarge it, learn reversed labels, or enlarge "
        "their sums and reverse the classes in them.",
        *_ATTACKABLE, unless("attackers", 0))] = "sign-flip"
    attack_scale: Annotated[float, _setting("Faults",
        "By how much they enlarge it.", *_TAMPERED, gt=0, le=1e12)] = 10.0
    attack_bits: Annotated[str, _setting("Faults",
        "The bits that they corrupt, such as 0,3. If empty, all.",
        *_TAMPERED, unless("attack", "false-sums"), *_BANK)] = ""

    secure_aggregation: Annotated[Literal["auto", "true", "false"], _setting("Privacy",
        "Mask what clients send, so that the server sees only totals. auto is true for deployed "
        "nodes, and false in a simulation.", _FEDERATED)] = "auto"
    dp_epsilon: Annotated[float, _setting("Privacy",
        "Differential privacy for each training record, in all that leaves a client. If 0, none. "
        "It makes oneshot the default strategy, or dp-sgd for a model without a closed form.",
        ge=0, le=100)] = 0.0
    dp_delta: Annotated[float, _setting("Privacy",
        "Its delta, which should be below 1 over the number of records.",
        _PRIVATE, ge=1e-12, le=1e-3)] = 1e-5
    dp_noise: Annotated[Literal["shared", "local"], _setting("Privacy",
        "Under secure aggregation, whether the clients share one noise, or each adds all of it.",
        _PRIVATE, _MAYBE_MASKED)] = "shared"
    dp_colluders: Annotated[float, _setting("Privacy",
        "The share of the clients that may tell the server their part of a shared noise.",
        _PRIVATE, _MAYBE_MASKED, when("dp_noise", "shared"), ge=0, lt=1)] = 0.1
    dp_public: Annotated[bool, _setting("Privacy",
        "Fit the features on the server's validation rows, which count as public. Otherwise that "
        "takes a part of the budget, and 96 features are the default.", _PRIVATE)] = True

    model: Annotated[str, _setting("Model",
        f"kan, {', '.join(MODULES)}, or FILE.py:FUNCTION that takes (shape, outputs) and gives a "
        "torch module. All but kan bring other defaults; see the manual's page on models.")] = "kan"
    stem: Annotated[str, _setting("Model",
        "A module that is trained under the KANs, named as for model. If empty, none.", _KAN)] = ""
    stem_width: Annotated[int, _setting("Model",
        "The outputs of that module.", _KAN, unless("stem", ""), ge=1, le=20_000)] = 32
    head: Annotated[Literal["ecoc", "softmax"], _setting("Model",
        "A logit per bit of an error-correcting output code (ECOC), or a logit per class. Under "
        "ecoc, each bit has a KAN of its own.")] = "ecoc"
    codebook: Annotated[str, _setting("Model",
        "The codeword of each class. designed: as far apart as possible. random: the paper's coin "
        "flips. one-vs-all: a bit per class. Or your own, as FILE.csv or FILE.py:FUNCTION.",
        _ECOC)] = "designed"
    bits: Annotated[int, _setting("Model",
        "The length of a codeword. If 0, two bits per class.", _ECOC, ge=0, le=1024)] = 0
    decoding: Annotated[Literal["bounded", "soft", "hamming"], _setting("Model",
        "Weigh each bit by its confidence, up to a bound or without one, or threshold it as the "
        "paper does.", _ECOC)] = "bounded"
    features: Annotated[Literal["filters", "pixels", "backbone"], _setting("Model",
        "What the network reads: a frozen bank of image filters, beside any backbone; raw pixels; "
        "or the backbone alone.", _IMAGES)] = "filters"
    backbone: Annotated[str, _setting("Model",
        "A pretrained network whose frozen features are added: a timm model's name, or a folder "
        "with its files. If empty, none.", *_FEATURES)] = ""
    backbone_size: Annotated[int, _setting("Model",
        "The pixels a side that it gets. If 0, its own size, up to 224.",
        *_FEATURES, unless("backbone", ""), ge=0, le=1024)] = 0
    feature_count: Annotated[int, _setting("Model",
        "How many features the filter bank gives. If 0, it is 640; or 1,600 for a closed form on "
        "images of 64 pixels or more without a backbone.", _IMAGES, when("features", "filters"),
        ge=0, le=20_000)] = 0
    filter_size: Annotated[int, _setting("Model",
        "The pixels a side that the filter bank shrinks larger images to. If 0, it is 64, or 32 "
        "for volumes.", _IMAGES, when("features", "filters"), ge=0, le=100_000)] = 0
    kan: Annotated[Literal["bspline", "fast", "faster", "linear"], _setting("Model",
        "Edge functions: B-splines, FastKAN's Gaussians, FasterKAN's tanh bumps, or straight "
        "lines as a control.", _KAN)] = "bspline"
    hidden: Annotated[str, _setting("Model",
        "The hidden widths of each KAN, such as 5 or 5,5. If empty, a single layer.",
        _KAN)] = ""
    grid: Annotated[int, _setting("Model",
        "Spline intervals on [-1, 1]; for fast and faster, the number of centres. If 0, it is 4, "
        "or 16 where the closed form ties pixels in rings.",
        _KAN, unless("kan", "linear"), ge=0, le=1000)] = 0
    order: Annotated[int, _setting("Model",
        "The degree of the splines: 1 is linear, 3 is cubic.", *_BSPLINE, ge=1, le=20)] = 2
    scale: Annotated[bool, _setting("Model",
        "Give each spline the paper's separate learned factor. Such splines cannot be averaged.",
        *_BSPLINE, _ALONE)] = False
    centred: Annotated[bool, _setting("Model",
        "Take from each basis its mean over the grid, which steadies training.",
        *_BSPLINE)] = True

    start: Annotated[Literal["closed-form", "random"], _setting("Training",
        "The weights before the first step: the least-squares fit, which a single layer has, or "
        "random ones.",
        _LOCAL_STEPS, *_BANK, when("kan", "bspline", "linear"), when("hidden", ""),
        when("start_from", ""))] = "closed-form"
    start_from: Annotated[str, _setting("Run",
        "A run folder or a model file. Its architecture, features and classes are kept, and steps "
        "go on from its weights. oneshot solves for new ones.")] = ""
    rounds: Annotated[int, _setting("Training",
        "Federated rounds.", *_ROUNDS, ge=1, le=1_000_000)] = 60
    evaluate_every: Annotated[int, _setting("Training",
        "Measure the validation scores and the training loss in every Nth round, and in the last.",
        *_ROUNDS, ge=1, le=1_000_000)] = 1
    local_epochs: Annotated[int, _setting("Training",
        "Passes of a client over its shard in each round.", *_AVERAGING, when("local_steps", 0),
        ge=1, le=10_000)] = 1
    local_steps: Annotated[int, _setting("Training",
        "Optimiser steps of each client in a round, in place of whole passes. If 0, local-epochs.",
        *_AVERAGING, ge=0, le=1_000_000)] = 0
    epochs: Annotated[int, _setting("Training",
        "Passes over the rows.", _ALONE, _STEPS, ge=1, le=1_000_000)] = 30
    batch_size: Annotated[int, _setting("Training",
        "Rows per step; under dp-sgd, of all clients together.", _STEPS, ge=1, le=1_000_000)] = 64
    optimizer: Annotated[Literal["auto", "adam", "sgd"], _setting("Training",
        "A client starts it afresh each round. auto is sgd for a single layer of B-splines or "
        "lines, and for a torch module in a federation; else adam.", _STEPS)] = "auto"
    learning_rate: Annotated[float | Literal["auto"], _setting("Training",
        "The step size at the start. For KANs, auto is 0.001 under adam; under sgd, 300 over the "
        "number of inputs up to 0.5, or after the closed form what the loss's curvature allows. "
        "The manual's page on models has a torch module's.",
        _STEPS)] = "auto"
    schedule: Annotated[Literal["cosine", "constant"], _setting("Training",
        "Whether the learning rate falls towards 0 over the rounds or epochs.", _STEPS)] = "cosine"
    augment: Annotated[bool, _setting("Training",
        "Treat an image's flips and quarter turns alike, in the data sets where they keep the "
        "label.", _IMAGES)] = True
    jitter: Annotated[int, _setting("Sites",
        "Add to the closed form so many copies of each image, under a random colour, blur and "
        "zoom. That helps at a site which the model has not seen, so hold-out-site makes it 3.",
        _IMAGES, when("closed_form", True), when("dp_epsilon", 0), ge=0, le=100)] = 0
    hinge_steps: Annotated[int, _setting("Training",
        "Refine the closed form under a squared hinge loss, in so many small exchanges. That makes "
        "up for few features, so sums-limit makes it 6.", when("closed_form", True),
        when("dp_epsilon", 0), when("robust", False), ge=0, le=100)] = 0
    balance_classes: Annotated[bool, _setting("Training",
        "Weigh each row inversely to its class's size among all clients' rows.")] = True
    logit_adjustment: Annotated[bool, _setting("Training",
        "In training, add each bit's log-odds among the rows at hand to its logit.",
        _LOCAL_STEPS)] = False

    strategy: Annotated[str, _setting("Server",
        f"One of {', '.join(STRATEGIES)}, or your own as FILE.py:FUNCTION. oneshot is the closed "
        "form alone, in any mode, and dp-sgd needs dp-epsilon. fedlc adds --fedlc-tau, and moon "
        "--moon-mu and "
        "--moon-temperature.", either(_FEDERATED, when("strategy", "oneshot")))] = "fedavgm"
    aggregator: Annotated[
        Literal["mean", "median", "trimmed-mean", "krum", "multi-krum", "clipped-mean"],
        _setting("Server", "How each bit's updates are combined. All but mean withstand bad "
        "clients, and also bound each client's sums.", _FEDERATED, when("dp_epsilon", 0))] = "mean"
    bad_share: Annotated[float, _setting("Server",
        "The share of bad clients to allow for. It is rounded up to at least one client.",
        _FEDERATED, when("dp_epsilon", 0), unless("aggregator", "mean"), ge=0, lt=0.5)] = 0.2
    weighting: Annotated[Literal["per-step", "balance", "examples"], _setting("Server",
        "A client's weight for a bit: its rows per step; those times p (1 - p), with p its share "
        "of ones; or its rows, as in plain FedAvg.",
        *_AVERAGING, when("aggregator", "mean"), unless("strategy", "fednova"))] = "per-step"
    server_momentum: Annotated[float | Literal["auto"], _setting("Server",
        "Momentum on the change that each round makes. auto is 0.9 for fedavgm, fedadam and "
        "fedyogi; less after the closed form, and 0.6 for a torch module under fedavgm. For "
        "other strategies it is 0.", *_AVERAGING)] = "auto"
    server_rate: Annotated[float | Literal["auto"], _setting("Server",
        "The server's step size under fedadam and fedyogi. auto is 0.1; 0.001 after the closed "
        "form, and 0.005 for a torch module.",
        *_AVERAGING, _strategy("fedadam", "fedyogi"))] = "auto"
    fedopt_form: Annotated[Literal["flower", "paper"], _setting("Server",
        "Whose formulas fedadam and fedyogi follow: Flower's, or those of Reddi et al., which have "
        "no bias correction.", *_AVERAGING, when("strategy", "fedadam", "fedyogi"))] = "flower"
    proximal_mu: Annotated[float, _setting("Server",
        "How hard fedprox pulls a client towards the server's model.",
        *_AVERAGING, _strategy("fedprox"), ge=0, le=1e6)] = 0.01
    bit_share: Annotated[float, _setting("Server",
        "The share of the bits that a client gets, trains and sends back in a round; at least "
        "one.", *_AVERAGING, _ECOC, *_BANK, gt=0, le=1)] = 1.0
    upload: Annotated[Literal["float32", "float16"], _setting("Server",
        "The type of the numbers in a round's updates.",
        *_AVERAGING, unless("secure_aggregation", "true"))] = "float32"
    sums_limit: Annotated[float, _setting("Server",
        "The most MB of sums that a client sends for the closed form, which under oneshot are all "
        "that it sends. The model shrinks to fit. If 0, no limit.", _FEDERATED,
        when("closed_form", True), when("start_from", ""), when("dp_epsilon", 0),
        ge=0, le=1e6)] = 0.0
    refine_after: Annotated[str, _setting("Server",
        "The rounds after which the server halves the spline intervals, such as 10,20.",
        *_AVERAGING, *_BSPLINE, *_BANK)] = ""

    engine: Annotated[Literal["inprocess", "flower"], _setting("Machine",
        "Threads of this process, or Flower's simulation runtime on a private Ray.")] = "inprocess"
    workers: Annotated[int, _setting("Machine",
        "The most cores to use; 0 for all. It never changes the result.", ge=0)] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], _setting("Machine",
        "Where to train. auto takes a GPU if there is one.")] = "auto"
    tensorboard: Annotated[bool, _setting("Machine",
        "Also log each round or epoch for TensorBoard, in the run folder.")] = False
    write_shards: Annotated[bool, _setting("Machine",
        "Also write shards.csv, which has the client of each training row.", _SHARDED)] = False
    keep_sums: Annotated[bool, _setting("Machine",
        "Also store each client's sums, which makes forget and join quick. They can give its rows "
        "away.", _FEDERATED, when("closed_form", True), when("dp_epsilon", 0))] = False
    ray_address: Annotated[str, _setting("Machine",
        "HOST:PORT of a Ray cluster that this machine is a node of. If empty, a private Ray is "
        "started.", _FLOWER)] = ""
    client_cpus: Annotated[int, _setting("Machine",
        "The cores that Ray reserves for each running client.", _FLOWER, ge=1)] = 1
    client_gpus: Annotated[float, _setting("Machine",
        "The share of a GPU that Ray reserves for each running client. If 0, the workers share "
        "whatever GPUs device allows.", _FLOWER, ge=0, le=1)] = 0.0
    # fmt: on
