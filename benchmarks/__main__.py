"""`python -m benchmarks [PART ...]`: every figure of docs/speed.md, or those of some parts."""

import sys

from benchmarks import engines, epochs, interfaces, scale
from benchmarks.measure import show

PARTS = {
    part.__name__: part
    for part in (
        *(epochs.paper, epochs.figures, epochs.prediction, epochs.gpu),
        *(engines.flower, engines.pfl),
        *(scale.cores, scale.clients, scale.rows),
        *(interfaces.commands, interfaces.usage),
    )
}

if __name__ == "__main__":
    if not set(names := sys.argv[1:] or PARTS) <= set(PARTS):
        sys.exit(f"Choose from: {', '.join(PARTS)}.")
    show("", f"{'baseline':>11} {'fedkanecoc':>11} {'ratio':>8}")
    for name in names:
        PARTS[name]()
