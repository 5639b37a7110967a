"""A scheduler and two workers, each in its own network namespace, with only an HTTP remote between them."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from aeshield.pipeline.params.trees import read_yaml
from tests.long.copies import assert_same_results, unrun_copy
from tests.pipeline.project.projects import ROOT, DaskCluster, Project

pytestmark = pytest.mark.long

HOSTS = {"hub": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3"}


@pytest.fixture
def inside(monkeypatch):
    """Give the command prefix for each host. Their network reaches nothing else."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    spaces = {host: f"aeshield-{os.getpid()}-{host}" for host in HOSTS}

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    with ExitStack() as stack:
        for host, space in spaces.items():
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
            if host == "hub":
                ip(f"-n {space} link add net type bridge")
            else:
                ip(f"-n {spaces['hub']} link add to-{host} type veth peer name net netns {space}")
                ip(f"-n {spaces['hub']} link set to-{host} master net up")
            for words in (f"address add {HOSTS[host]}/24 dev net", "link set net up", "link set lo up"):
                ip(f"-n {space} {words}")
        yield {host: ["ip", "netns", "exec", space] for host, space in spaces.items()}


def test_a_cluster_that_loses_a_worker_gives_the_serial_results(inside, tmp_path):
    private, changes = tmp_path / "private", [read_yaml(ROOT / "presets/smoke.yaml"), {"threads": 1}]
    serial = unrun_copy(ROOT, private / "serial", *changes)
    project = unrun_copy(serial.folder, private / "project")
    serial.run("dvc", "repro")
    shutil.copytree(serial / "data/raw", project / "data/raw")
    project.run("dvc", "remote", "add", "--default", "shelf", f"http://{HOSTS['hub']}:8000")
    (private / "shelf").mkdir()
    server = [*inside["hub"], sys.executable, ROOT / "tests/long/http_remote.py", HOSTS["hub"], 8000]
    # The workers see empty folders in place of the project and the remote, and of each other's.
    hiding = ["sh", "-c", 'mount -t tmpfs none "$0" && mount -t tmpfs none "$PWD" && exec "$@"', private]

    with (
        Project(private / "shelf").start(*server),
        DaskCluster(tmp_path / "cluster", host=HOSTS["hub"], inside=inside["hub"]) as cluster,
    ):
        doomed, _ = (cluster.add_worker(name, host=HOSTS[name], inside=[*inside[name], *hiding]) for name in "ab")
        with project.start(*inside["hub"], "aeshield", "repro", "--scheduler", cluster.address) as run:
            lines, killed, half = [], False, len(serial.locked()) / 2
            for line in run.stdout:
                lines.append(line)
                midway = sum(line.startswith("ran") for line in lines) >= half
                if midway and not killed and line.endswith(" on a\n"):
                    time.sleep(0.2)
                    before = set(psutil.Process(doomed.pid).children())
                    time.sleep(0.8)
                    if killed := bool(before & set(psutil.Process(doomed.pid).children())):
                        doomed.kill()  # in a stage that has work, unlike the many that end at once
            print(*lines, sep="")
            assert run.wait() == 0
    victim = [line for line in lines if line.endswith(" on a\n")][-1].split()[1]
    assert f"started   {victim} on b\n" in lines
    assert_same_results(project, serial)
