"""Where the kernels' machine code is kept between runs. Finding it needs no Numba."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def kernels_folder() -> str:
    """Empty if none can be written to, and each process then compiles for itself.

    It is named after the source of all kernels. Numba watches only a function's own file, and so
    would go on running the old version of a function that it calls.
    """
    here = Path(__file__).parent
    source = b"".join(path.read_bytes() for path in sorted(here.glob("*.py")))
    name = f"kernels-{hashlib.sha256(source).hexdigest()[:16]}"
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    parents = [os.environ.get("NUMBA_CACHE_DIR"), here / "__pycache__", Path(users, "fedkanecoc")]
    for parent in filter(None, parents):
        with suppress(OSError):
            folder = Path(parent, name)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return ""
