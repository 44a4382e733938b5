"""`python -m benchmarks [PART ...]`: every figure of docs/speed.md, or those of some parts.

`BENCHMARK_REPEATS=1` measures each ratio once in place of five times.
"""

import sys
import time
import traceback

from benchmarks import epochs, features, gpu, interfaces, objectives, releases, scale, simulators
from benchmarks.measure import CORES, REPEATS, Unavailable, show
from fedkanecoc.data.datasets import load_dataset
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory

PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(epochs.paper, epochs.prediction, epochs.figures),
        *(simulators.pfl, simulators.flower),
        *(releases.release, releases.first_run, releases.release_clients, releases.release_flower),
        objectives.strategies,
        *(features.filter_bank, features.backbone, features.decoding),
        gpu.gpu,
        *(scale.oneshot, scale.clients, scale.rows, scale.cores),
        *(interfaces.commands, interfaces.options, interfaces.tables),
        *(interfaces.usage, interfaces.python),
    )
}


def attempt(name: str) -> bool:
    """Run a part, and say whether it went without an error. One that is unavailable has none."""
    print(f"\n{name}", flush=True)
    started = time.perf_counter()
    try:
        PARTS[name]()
    except Unavailable as reason:
        print(f"Not measured: {reason}.", flush=True)
    except Exception:
        print(f"Failed:\n{traceback.format_exc()}", flush=True)
        return False
    else:
        print(f"({name} took {time.perf_counter() - started:.0f} s)", flush=True)
    return True


def main(names: list[str]) -> None:
    if not set(names) <= set(PARTS):
        sys.exit(f"Choose from: {', '.join(PARTS)}.")
    reuse_freed_memory()  # as the command does, for whatever is timed in this process
    load_dataset(resolve({}))  # so that no part times a download
    heading = f"{'baseline':>11} {'fedkanecoc':>11} {'ratio':>8}   (the range of each)"
    show(f"{CORES} cores; ratios are of the medians of {REPEATS}", heading)
    failed = [name for name in names if not attempt(name)]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS))
