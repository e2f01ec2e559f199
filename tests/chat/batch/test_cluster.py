"""The real command and the real engine, in processes that get killed, with and without Ray."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from beamchat.chat.errors import BeamchatError, UsageError
from support import batches

ROWS = 300
OPTIONS = {"template": "Reply to: {text}", "max_new_tokens": 24, "beams": 2}
COMMAND = [sys.executable, "-c", "from beamchat.cli import main; main()", "batch"]
# Runs its arguments against a cluster of its own. They inherit what keeps Ray on loopback.
WITH_CLUSTER = """
import contextlib, subprocess, sys
from beamchat.chat.batch.cluster import connect
with contextlib.ExitStack() as stack:
    ray = connect("local", 1, stack)
    sys.exit(subprocess.call([*sys.argv[1:], "--ray", ray.get_runtime_context().gcs_address]))
"""


def proxy_of(environment):
    assert not environment["no_proxy"] + environment["NO_PROXY"]
    return urlsplit(environment["http_proxy"])


class Job:
    def __init__(self, folder, model):
        source = folder / "in.csv"
        texts = ["" if n == 40 else f"hello {n} " * (1 + n % 5) for n in range(ROWS)]
        source.write_text("n,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
        batches.run(source, model=model, output=folder / "unbroken.csv", **OPTIONS)
        self.unbroken = (folder / "unbroken.csv").read_bytes()
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
        self.command = [*COMMAND, str(source), "-m", str(model), "--threads=1", *flags]

    @contextmanager
    def running(self, output, *flags):
        """The process, once it has added to the output."""
        before = max(1000, output.stat().st_size if output.exists() else 0)
        command = [*self.command, "-o", str(output), *flags]
        scratch = output.with_name("too long a path for a socket " * 3)
        scratch.mkdir(exist_ok=True)
        env = os.environ | {"TMPDIR": str(scratch), "no_proxy": "*"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
            try:
                while not (output.exists() and output.stat().st_size > before):
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.005)
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def job(tiny_model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEAMCHAT_HOME", str(tmp_path_factory.mktemp("home")))
        return Job(tmp_path_factory.mktemp("job"), tiny_model)


def test_a_run_killed_twice_is_finished_by_a_cluster(job, tmp_path):
    output = tmp_path / "out.csv"
    for killer, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        with job.running(output, "--batch-size=1") as process:
            process.send_signal(killer)
            assert "Traceback" not in process.communicate(timeout=60)[1]
            assert process.returncode == status
    assert len(output.read_bytes()) < len(job.unbroken)
    command = [sys.executable, "-c", WITH_CLUSTER, *job.command, "-o", str(output)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert "from an earlier run" in finished.stderr
    assert output.read_bytes() == job.unbroken


def test_local_ray_keeps_to_loopback_and_outlives_a_worker(job, tmp_path):
    from ray._private.services import psutil  # Ray brings its own

    def busy_workers():
        for child in driver.children(recursive=True):
            with suppress(psutil.Error):
                if "_answer_chunk" in " ".join(child.cmdline()):
                    yield child

    output = tmp_path / "out.csv"
    with job.running(output, "--ray=local", "--ray-workers=2", "--batch-size=2") as process:
        driver = psutil.Process(process.pid)
        while not (victim := next(busy_workers(), None)):
            assert process.poll() is None
        victim.kill()
        driver.suspend()  # so that the run can't end while we look at it
        proxies, hosts = [], set()
        family = [driver, *driver.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                if any(word.endswith("dashboard.py") for word in member.cmdline()):
                    proxies.append(proxy_of(member.environ()))
                for link in member.net_connections():
                    hosts |= {
                        end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end
                    }
        [proxy] = proxies  # of the process that asks the clouds' metadata services
        assert proxy.hostname == "127.0.0.1"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((proxy.hostname, proxy.port))
        driver.resume()
        said = process.communicate(timeout=240)[1]

    assert output.read_bytes() == job.unbroken, said
    assert process.returncode == 1  # for the empty row
    assert hosts
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def test_a_wrong_address_is_refused_at_once(batch, tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    with pytest.raises(UsageError, match="HOST:PORT"):
        batch("in.txt", ray="lcoal")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(BeamchatError, match="Can't reach Ray"):
            batch("in.txt", ray=f"127.0.0.1:{deaf.getsockname()[1]}")
