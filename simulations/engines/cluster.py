"""Finding out what an existing Ray cluster has.

Ray waits for many minutes, without a word, at an address where it finds no cluster. So it is
asked first by `python -m simulations.engines.cluster ADDRESS`, which can be given up on.
"""

import json
import os
import socket
import subprocess
import sys
from ipaddress import ip_address
from urllib.parse import urlsplit

from fedkanecoc.errors import RunError
from simulations.engines.offline import OFFLINE
from simulations.resources import Node

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 20


def cluster_environment(address: str) -> dict[str, str]:
    """What a process needs to join the cluster, and to call nothing else."""
    place = urlsplit(f"//{address}")
    try:
        with socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS) as probe:
            local = ip_address(probe.getpeername()[0]).is_loopback
    except OSError as error:
        raise RunError(f"ray-address: nothing answers at {address} ({error}).") from None
    off_loopback = {} if local else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    return OFFLINE | off_loopback | _token_file() | {"RAY_ADDRESS": address}


def _token_file() -> dict[str, str]:
    """Where the user keeps the cluster's token, for a process with another home and folder."""
    if named := os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {"RAY_AUTH_TOKEN_PATH": os.path.abspath(named)}
    usual = os.path.expanduser("~/.ray/auth_token")
    return {"RAY_AUTH_TOKEN_PATH": usual} if os.path.exists(usual) else {}


def cluster_nodes(address: str) -> list[Node]:
    try:
        asked = subprocess.run(
            [sys.executable, "-P", "-m", __name__, address],
            env=os.environ | cluster_environment(address),
            capture_output=True,
            text=True,
            timeout=_ANSWER_SECONDS,
            check=True,
        )
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as failure:
        cause = (
            failure.stderr.strip().rpartition("\n")[2]
            if isinstance(failure, subprocess.CalledProcessError)
            else f"no answer within {_ANSWER_SECONDS} s"
        )
        raise RunError(
            f"ray-address: could not join a Ray cluster at {address} ({cause}). "
            "This machine must be one of its nodes, with the same versions of Python and Ray. "
            "If it asks for a token, set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from None
    return [Node(*node) for node in json.loads(asked.stdout.splitlines()[-1])]


if __name__ == "__main__":
    import ray

    ray.init(sys.argv[1], log_to_driver=False)
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    print(json.dumps([[int(offer.get(kind, 0)) for kind in ("CPU", "GPU")] for offer in offers]))
