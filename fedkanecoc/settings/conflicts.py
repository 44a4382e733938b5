"""Settings that are possible alone, and not together."""

from typing import TYPE_CHECKING

from fedkanecoc.catalogue import sizes_of

if TYPE_CHECKING:
    from fedkanecoc.settings import Settings


def check_together(settings: "Settings") -> None:
    if settings.data == "medmnist" and settings.image_size not in sizes_of(settings.dataset):
        *smaller, largest = map(str, sizes_of(settings.dataset))
        raise ValueError(f"image-size: should be {', '.join(smaller)} or {largest} for that set")
    kan = settings.kan if settings.model == "kan" else ""
    if settings.scale and kan == "bspline" and settings.mode == "federated":
        raise ValueError(
            "scale: not possible in federated mode, because averaging a scale and its "
            "coefficients separately does not average the splines"
        )
    if kan in ("fast", "faster") and settings.grid == 1:
        raise ValueError(f"grid: kan = {settings.kan} needs at least 2 centres")
    if kan in ("fast", "faster") and 1 in settings.hidden_widths:
        raise ValueError(f"hidden: the layer norm of kan = {settings.kan} erases a width of 1")
    if settings.strategy == "oneshot" and not settings.convex:
        raise ValueError(
            "strategy: oneshot needs a single layer of B-splines or lines, so model = kan, "
            "kan = bspline or linear, and no hidden or stem"
        )
    if settings.features == "backbone" and not settings.backbone:
        raise ValueError("features: backbone needs the setting backbone")
    _check_privacy(settings)
    _check_sites(settings)
    if settings.dropout + settings.stragglers >= 1:
        raise ValueError("stragglers: with dropout, it would leave no client")
    refinements = settings.refinement_rounds
    if len(set(refinements)) < len(refinements) or max(refinements, default=0) >= settings.rounds:
        raise ValueError(f"refine-after: should be different rounds before round {settings.rounds}")
    if settings.ray_address and settings.engine != "flower":
        raise ValueError("ray-address: needs engine = flower")
    if settings.client_gpus and settings.device == "cpu":
        raise ValueError("client-gpus: no GPU can be used while device is cpu")


def _check_privacy(settings: "Settings") -> None:
    keeps_sums = settings.keep_sums and not settings.why_unused("keep-sums")
    if settings.is_masked(is_deployed=False):
        if settings.robust:
            raise ValueError("secure-aggregation: a robust aggregator must see single replies")
        if keeps_sums:
            raise ValueError("secure-aggregation: keep-sums stores single replies")
    if settings.robust and keeps_sums:
        raise ValueError("keep-sums: a robust aggregator must compare all clients' sums anew")
    if not settings.dp_epsilon:
        if settings.strategy == "dp-sgd":
            raise ValueError("strategy: dp-sgd needs dp-epsilon")
        return

    if settings.mode != "federated" or settings.strategy not in ("oneshot", "dp-sgd"):
        raise ValueError(
            "dp-epsilon: only mode = federated with strategy = oneshot or dp-sgd is private"
        )
    if settings.data == "nodes":
        raise ValueError(
            "dp-epsilon: the nodes' class names and scores are not private, so the server "
            "needs a dataset of its own"
        )
    if settings.effective().get("backbone") and not settings.dp_public:
        raise ValueError("dp-public: a backbone has too many features to fit without public rows")
    if settings.start_from or settings.personal_method:
        raise ValueError("dp-epsilon: neither a stored model nor a personal one is private")


def _check_sites(settings: "Settings") -> None:
    if settings.folds == 1 or settings.fold >= settings.folds > 0:
        raise ValueError("folds: should be at least 2, with a fold from 0 to one less")
    numbers_each_split = settings.data in ("medmnist", "npz", "python")
    if settings.folds and settings.partition_kind == "csv" and numbers_each_split:
        raise ValueError("folds: a partition's CSV file has only the training split's rows")
    if settings.folds and settings.hold_out_site:
        raise ValueError("hold-out-site: it makes the test split, and so do folds")

    method = settings.personal_method
    if method == "closed-form" and not settings.convex:
        raise ValueError("personalize: closed-form needs a single layer of B-splines or lines")
    if method in ("fedper", "fedbn", "ditto"):
        if settings.strategy == "oneshot":
            raise ValueError(f"personalize: {method} works in rounds, and oneshot has none")
        if settings.bit_share < 1 and not settings.why_unused("bit-share"):
            raise ValueError(f"personalize: {method} needs all bits, so bit-share = 1")
