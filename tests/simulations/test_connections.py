"""Every address that a run binds, connects to or sends to, in any process and language."""

import re
import shutil
import subprocess
from ipaddress import ip_address

import pytest

from tests.helpers import COMMAND

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


@pytest.mark.parametrize("engine", ["inprocess", pytest.param("flower", marks=pytest.mark.ray)])
def test_a_run_touches_no_address_beyond_loopback(tmp_path, engine):
    trace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-o", tmp_path / "calls", "-e"]
    trace += ["trace=bind,connect,listen,sendto,sendmsg,sendmmsg"]
    run = [COMMAND, "run", "--dataset", "digits", "--rounds", "2", "--engine", engine]
    subprocess.run([*trace, *run], cwd=tmp_path, check=True, capture_output=True, timeout=300)
    calls = (tmp_path / "calls").read_text()
    assert "exited with 0" in calls
    found = re.findall(r'^.*(?:inet_addr\(|AF_INET6, )"([^"]+)".*$', calls, re.MULTILINE)
    addresses = {ip_address(address.removeprefix("::ffff:")) for address in found}
    assert bool(addresses) == (engine == "flower")
    assert all(address.is_loopback for address in addresses), addresses
