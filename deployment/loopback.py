"""`python -m deployment.loopback [DATA ...]`: a real federation on this machine, until Ctrl-C.

A SuperLink with TLS, and an authenticated SuperNode for each DATA. Without any, three nodes get a
third of scikit-learn's wine table each. Everything listens on 127.0.0.1 alone.
"""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from deployment.credentials import write_certificate, write_node_key
from fedkanecoc.errors import RunError
from simulations.engines.superlink import (
    LOOPBACK,
    SuperLink,
    free_port,
    kept,
    private_superlink,
)


class LoopbackFederation:
    def __init__(self, link: SuperLink, certificate: Path, stack: ExitStack) -> None:
        self.link, self.certificate, self.stack = link, certificate, stack

    def add_node(self, name: str, data: Path, register: bool = True) -> subprocess.Popen[bytes]:
        """Its home, with its key, its log and what it remembers, is `name` in the SuperLink's."""
        (home := self.link.home / name).mkdir()
        write_node_key(key := home / "key")
        if register:
            with self.link.output_of(["flwr", "supernode", "register", f"{key}.pub"]) as lines:
                if "registered successfully" not in (output := "".join(lines)):
                    raise RunError(f"The SuperLink did not register {name}:\n{output}")
        command = [
            *("flower-supernode", "--superlink", self.link.address),
            *("--root-certificates", str(self.certificate)),
            *("--auth-supernode-private-key", str(key)),
            *("--host", LOOPBACK, "--port", str(free_port())),
            *("--node-config", f"data={json.dumps(str(data.absolute()), ensure_ascii=False)}"),
        ]
        log = self.stack.enter_context(self.log_of(name).open("wb"))
        environment = self.link.environment | {"HOME": str(home), "FLWR_HOME": str(home)}
        return self.stack.enter_context(kept(command, home, environment, log))

    def log_of(self, name: str) -> Path:
        return self.link.home / f"{name}.log"


@contextmanager
def loopback_federation() -> Iterator[LoopbackFederation]:
    with ExitStack() as stack:
        secrets = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        certificate, key = secrets / "superlink.pem", secrets / "superlink.key"
        write_certificate(certificate, key, LOOPBACK)
        options = [
            *("--ssl-ca-certfile", str(certificate), "--ssl-certfile", str(certificate)),
            *("--ssl-keyfile", str(key), "--enable-supernode-auth"),
        ]
        connection = {"root-certificates": str(certificate)}
        link = stack.enter_context(private_superlink(options=options, connection=connection))
        yield LoopbackFederation(link, certificate, stack)


def write_wine_tables(folder: Path, count: int) -> list[Path]:
    from sklearn.datasets import load_wine

    table = load_wine(as_frame=True).frame.rename(columns={"target": "label"})
    paths = [folder / f"site-{number}.csv" for number in range(count)]
    for number, path in enumerate(paths):
        table[number::count].to_csv(path, index=False)
    return paths


def main(paths: list[Path]) -> None:
    if absent := [path for path in paths if not path.exists()]:
        sys.exit(f"There is no {absent[0]}.\n\n{__doc__}")
    with suppress(KeyboardInterrupt), loopback_federation() as federation:
        home = federation.link.home
        for number, path in enumerate(paths := paths or write_wine_tables(home, 3)):
            federation.add_node(f"node-{number}", path)
        print(
            f"{len(paths)} nodes are starting; their logs are in {home}. In another terminal:\n\n"
            f"  FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_HOME={home} \\\n"
            "  flwr run . --stream "
            f"-c \"clients={len(paths)} rounds=2 out='$PWD/runs/deployed'\"\n\n"
            "Ctrl-C here ends the federation.",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
