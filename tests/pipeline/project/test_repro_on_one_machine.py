import shutil
import socket
import time

import psutil
import pytest

from tests.pipeline.project.projects import Project, Toy, wait_for


def test_the_lock_is_dvcs_byte_for_byte_and_each_uses_the_others_run_cache(toy, tmp_path):
    serial = Toy(tmp_path / "serial")
    serial.run("dvc", "repro")
    serial.ran()
    toy.aeshield("repro", "--jobs", 3)
    toy.assert_done()
    assert toy.ran() == ["a", "b", "c", "first", "last"]
    assert (toy / "dvc.lock").read_bytes() == (serial / "dvc.lock").read_bytes()

    for project in (toy, serial):
        project.edit("params.yaml", "  b: {word: two", "  d: {word: four}\n  b: {word: 2")
        shutil.rmtree(project / "parts")
        project.edit("dvc.lock", "cmd: sh step.sh a", "cmd: forgotten")  # so that only the run cache knows a
    toy.run("dvc", "repro")
    assert toy.ran() == ["b", "d", "last"]
    serial.aeshield("repro")
    assert serial.ran() == ["b", "d", "last"]
    assert (toy / "dvc.lock").read_bytes() == (serial / "dvc.lock").read_bytes()


def test_only_what_changed_runs(toy):
    toy.aeshield("repro", "middle@a")
    assert toy.ran() == ["a", "first"]
    toy.aeshield("repro")
    assert toy.ran() == ["b", "c", "last"]
    assert "5 unchanged" in toy.aeshield("repro")
    toy.edit("input.txt", "rest", "first's output stays the same")
    toy.aeshield("repro")
    assert toy.ran() == ["first"]
    toy.assert_done()


@pytest.mark.long
def test_a_frozen_stage_and_an_added_file_are_treated_as_dvc_treats_them(toy):
    toy.run("dvc", "add", "input.txt")
    toy.edit("input.txt", "head", "top")
    toy.aeshield("repro")
    toy.assert_done(Toy.RESULT.replace("head", "top"))
    toy.ran()
    toy.edit("dvc.yaml", "  first:\n", "  first:\n    frozen: true\n")
    toy.edit("input.txt", "top", "unseen")
    toy.aeshield("repro")
    assert not toy.ran()


def test_two_jobs_run_at_once_on_a_gpu_each_behind_a_private_port(toy):
    toy.hold("a", "b", "c")
    with Project(toy.folder, CUDA_VISIBLE_DEVICES="4,7").start("aeshield", "repro", "--jobs", 2) as run:
        wait_for(lambda: len(toy.log()) >= 3)
        time.sleep(0.3)
        assert sorted(gpu for _, _, _, gpu, _ in toy.log()[1:]) == ["4", "7"]
        ports = [one.laddr for one in psutil.Process(run.pid).net_connections() if one.status == psutil.CONN_LISTEN]
        assert {ip for ip, _ in ports} == {"127.0.0.1"}
        for port in ports:  # without TLS, Dask greets whoever connects
            with socket.create_connection(port, timeout=0.2) as caller, pytest.raises(TimeoutError):
                caller.recv(1)
        toy.release()
        assert run.wait() == 0
    toy.assert_done()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "'nothing' not found"),
        (["--remote", "r"], "--remote needs --scheduler"),
        (["--scheduler", "tcp://127.0.0.1:1", "--jobs", "2"], "--jobs is for this machine"),
        (["--scheduler", "tcp://127.0.0.1:1", "--remote", "r"], "no DVC remote 'r'"),
        (["--preset", "huge"], "no preset 'huge'"),
    ],
)
def test_bad_input_is_one_line(toy, arguments, message):
    (line,) = toy.aeshield("repro", *arguments, fails=True).splitlines()
    assert message in line


def test_a_preset_runs_apart_with_the_projects_cache_and_data(toy):
    (toy / ".dvcignore").write_text("/runs\n")
    toy.aeshield("repro")
    toy.ran()
    (toy / "presets").mkdir()
    (toy / "presets/short.yaml").write_text("names: {a: {word: uno}, c: null}")
    toy.aeshield("repro", "--preset", "short")
    assert toy.ran() == ["a", "last"]
    assert (toy / "runs/short/last.txt").read_text() == "head\nuno\nhead\ntwo\n"
    toy.assert_done()

    # A copy of the project must read its own data, and not the original's.
    copy = Project(shutil.copytree(toy.folder, toy.folder.with_name("copy"), symlinks=True))
    copy.edit("input.txt", "head", "top")
    copy.aeshield("repro", "first", "--preset", "short")
    assert (copy / "runs/short/first.txt").read_text() == "top\n"


def test_a_preset_deletes_no_file_that_it_did_not_write(toy):
    for file in ("presets/same.yaml", ".dvcignore", "runs/same/src/mine.py", "stages/gone.py"):
        (toy / file).parent.mkdir(parents=True, exist_ok=True)
        (toy / file).write_text("/runs\n" * (file == ".dvcignore"))
    assert "runs/same is in the way" in toy.aeshield("repro", "--preset", "same", fails=True)
    mine = (toy / "runs/same").rename(toy / "runs/moved") / "src"
    toy.aeshield("repro", "first", "--preset", "same")
    mine.rename(toy / "runs/same/src")
    (toy / "stages/gone.py").unlink()
    toy.aeshield("repro", "first", "--preset", "same")
    assert [file.name for file in (toy / "runs/same").rglob("*.py")] == ["mine.py"]


def test_a_preset_refuses_a_path_that_means_another_file_in_its_copy(toy):
    toy.edit("dvc.yaml", "deps: [step.sh, input.txt]", "deps: [step.sh, ../input.txt]")
    (toy / "presets").mkdir()
    for file in ("presets/same.yaml", ".dvcignore"):
        (toy / file).touch()
    assert "../input.txt is outside the project" in toy.aeshield("repro", "--preset", "same", fails=True)


def test_a_stages_messages_are_shown_without_its_progress_bars(toy):
    bar = r"\rfgsm:  50%%|##  | 1/2 [00:01<00:01,  1.0eps/s]"
    (toy / "talk.sh").write_text(f"printf '{bar}{bar}Warning: it left [0, 1]\\n{bar}\\nDone\\r\\n'")
    toy.edit("dvc.yaml", "sh step.sh first", "sh talk.sh")
    lines = toy.aeshield("repro", "first").splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == ["Warning: it left [0, 1]", "Done", "1 ran"]
