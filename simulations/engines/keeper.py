"""`python -m simulations.engines.keeper HOME COMMAND...` runs a command, and leaves nothing of it.

When its input closes, which it does even if the process that started it is killed, it ends
every descendant of the command and removes HOME. A process group would not do: Flower and Ray
put their children into new ones.
"""

import ctypes
import select
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_WATCH_SECONDS = 1


def keep(home: str, command: list[str]) -> None:
    if sys.platform == "linux":  # orphans stay our descendants
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    me = psutil.Process()
    seen: set[psutil.Process] = set()  # elsewhere, they have to be remembered
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        while child.poll() is None and not select.select([sys.stdin], [], [], _WATCH_SECONDS)[0]:
            seen.update(me.children(recursive=True))
    finally:
        while alive := {*me.children(recursive=True), *filter(psutil.Process.is_running, seen)}:
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(alive, timeout=_WATCH_SECONDS)
            seen.clear()
        shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2:])
