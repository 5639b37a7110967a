import os
import signal

import dask.config
import pytest

from tests.pipeline.project.projects import DaskCluster, Toy, is_dead, wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask") / "cluster") as cluster:
        cluster.add_worker("steady")
        yield cluster


@pytest.fixture
def remote(toy, tmp_path):
    with (toy / ".dvc/config").open("a") as config:
        config.write(f"    remote = shelf\n['remote \"shelf\"']\n    url = {tmp_path / 'shelf'}\n")
    return tmp_path / "shelf"


def test_workers_run_in_folders_of_their_own_and_one_may_die(toy, remote, cluster, tmp_path):
    doomed = cluster.add_worker("doomed")
    toy.hold("a", "b", "c")
    with toy.start("aeshield", "repro", "--scheduler", cluster.address) as run:
        (victim,) = wait_for(lambda: [entry for entry in toy.log()[1:] if "doomed" in entry[4]])
        doomed.kill()
        wait_for(lambda: is_dead(int(victim[1])), seconds=5)
        toy.release()
        output, _ = run.communicate(timeout=60)
    assert run.returncode == 0, output
    assert str(toy.folder) not in {folder for *_, folder in toy.log()}
    assert toy.ran() == sorted(["a", "b", "c", "first", "last", victim[0]])
    toy.assert_done()
    assert "head\n" in {file.read_text() for file in remote.rglob("*") if file.is_file()}
    local = Toy(tmp_path / "local")
    local.aeshield("repro")
    assert (toy / "dvc.lock").read_bytes() == (local / "dvc.lock").read_bytes()


def test_with_no_remote_the_cache_carries_the_files_and_what_cannot_move_runs_here(toy, cluster):
    toy.edit("dvc.yaml", "outs: [first.txt]", "outs: [{first.txt: {persist: true}}]")
    toy.aeshield("repro", "--scheduler", cluster.address)
    assert [step for step, *_, folder in toy.log() if folder == str(toy.folder)] == ["first"]
    toy.assert_done()


def test_a_corrupt_file_in_the_remote_is_named(toy, remote, cluster):
    toy.aeshield("repro", "first", "--scheduler", cluster.address)
    (copy,) = (file for file in remote.rglob("*") if file.is_file() and file.read_text() == "head\n")
    copy.chmod(0o644)
    copy.write_text("heap\n")
    copy.chmod(0o444)
    assert f"first.txt is corrupt. Delete {copy}" in toy.aeshield("repro", "--scheduler", cluster.address, fails=True)
    copy.unlink()
    toy.aeshield("repro", "--scheduler", cluster.address)
    toy.assert_done()


@pytest.mark.long
def test_a_killed_run_frees_the_cluster(toy, cluster):
    toy.hold("first")
    with toy.start("aeshield", "repro", "--scheduler", cluster.address) as run:
        pid = int(toy.running("first")[1])
        os.kill(run.pid, signal.SIGKILL)
        wait_for(lambda: is_dead(pid), seconds=10)


@pytest.mark.long
def test_a_scheduler_that_dies_or_is_gone_is_a_clear_error(toy, tmp_path):
    with DaskCluster(tmp_path / "cluster") as cluster, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        toy.env["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "1s"
        with toy.start("aeshield", "repro", "--scheduler", cluster.address) as run:
            assert "waiting for a worker" in run.stdout.readline()
            cluster.kill_scheduler()
            output, _ = run.communicate(timeout=60)
        assert run.returncode
        assert "connection to the scheduler was lost" in output.splitlines()[-1]
        assert "Traceback" not in output
        (line,) = toy.aeshield("repro", "--scheduler", cluster.address, fails=True).splitlines()
        assert f"No Dask scheduler answers at {cluster.address}" in line
