"""Settings that are possible alone, and not together."""

from typing import TYPE_CHECKING

from fedkanecoc.catalogue import SIZES

if TYPE_CHECKING:
    from fedkanecoc.settings import Settings


def check_together(settings: "Settings") -> None:
    if settings.data == "medmnist" and settings.image_size not in SIZES:
        raise ValueError("image-size: should be 28, 64, 128 or 224 for a MedMNIST set")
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
    if settings.dp_epsilon and settings.module:
        raise ValueError("dp-epsilon: only the closed form is private, and a torch module has none")
    if settings.strategy == "oneshot" and not settings.convex:
        raise ValueError(
            "strategy: oneshot needs a single layer of B-splines or lines, so model = kan, "
            "kan = bspline or linear, and no hidden or stem"
        )
    if settings.dp_epsilon and (settings.mode, settings.strategy) != ("federated", "oneshot"):
        raise ValueError("dp-epsilon: only mode = federated with strategy = oneshot is private")
    if settings.dp_epsilon and settings.data == "nodes":
        raise ValueError(
            "dp-epsilon: the nodes' class names and scores are not private, so the server "
            "needs a dataset of its own"
        )
    if settings.dropout + settings.stragglers >= 1:
        raise ValueError("stragglers: with dropout, it would leave no client")
    refinements = settings.refinement_rounds
    if len(set(refinements)) < len(refinements) or max(refinements, default=0) >= settings.rounds:
        raise ValueError(f"refine-after: should be different rounds before round {settings.rounds}")
    if settings.ray_address and settings.engine != "flower":
        raise ValueError("ray-address: needs engine = flower")
    if settings.client_gpus and settings.device == "cpu":
        raise ValueError("client-gpus: no GPU can be used while device is cpu")
