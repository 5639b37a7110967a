"""Each fault ends in a clear error or the right result, and no stage that finished runs twice."""

import os
import shutil
import signal

import pytest

from tests.pipeline.project.projects import ROOT, Toy, is_dead, wait_for


def cached_copy(toy, stage):
    md5 = toy.locked()[stage]["outs"][0]["md5"]
    return toy / f".dvc/cache/files/md5/{md5[:2]}/{md5[2:]}"


def test_a_stage_fails_once_and_its_siblings_finish(toy):
    (toy.controls / "fail a").touch()
    output = toy.aeshield("repro", "--jobs", 1, fails=True)
    assert "Error: a is broken" in output
    assert "middle@a failed" in output.splitlines()[-1]
    assert toy.ran() == ["a", "b", "c", "first"]
    toy.release()
    toy.aeshield("repro")
    assert toy.ran() == ["a", "last"]
    toy.assert_done()


def test_a_stage_that_writes_no_output_fails(toy):
    toy.edit("dvc.yaml", " > first.txt", "")
    assert "output 'first.txt' does not exist" in toy.aeshield("repro", fails=True)
    assert not toy.locked()


def test_a_killed_stage_is_tried_again_from_clean_outputs_but_not_for_ever(toy):
    toy.edit("dvc.yaml", "head -1 input.txt >", "head -1 input.txt >>")
    toy.edit("dvc.yaml", "sh step.sh first", "{ test -e once || { echo half > first.txt; touch once; kill -9 $$; }; }")
    toy.edit("dvc.yaml", "cmd: {", "cmd: true; {")
    toy.aeshield("repro")
    toy.assert_done()
    toy.ran()
    toy.edit("dvc.yaml", "sh step.sh last", "sh step.sh last && kill -9 $$")
    assert "killed on every try" in toy.aeshield("repro", fails=True)
    assert toy.ran() == ["last"] * 3


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)],
    ids=lambda number: number.name,
)
def test_a_killed_run_takes_its_stages_with_it_and_keeps_those_that_finished(toy, number):
    toy.hold("b")
    with toy.start("aeshield", "repro", "--jobs", 2) as run:
        pid = int(toy.running("b")[1])
        wait_for(lambda: len(toy.locked()) == 3)
        run.send_signal(number)
        output, _ = run.communicate(timeout=20)
    assert run.returncode
    assert "Traceback" not in output
    wait_for(lambda: is_dead(pid), seconds=5)
    toy.release()
    toy.ran()
    toy.aeshield("repro")
    assert toy.ran() == ["b", "last"]
    toy.assert_done()


@pytest.mark.parametrize(
    ("step", "edit", "file", "result"),
    [
        ("b", "sed -i.bak s/two/2/ params.yaml", "params.yaml", Toy.RESULT.replace("two", "2")),
        ("first", "sed -i.bak s/head/top/ input.txt", "input.txt", Toy.RESULT.replace("head", "top")),
        ("last", "sed -i.bak s/head/top/ input.txt", "input.txt", Toy.RESULT.replace("head", "top")),
        ("b", "sed -i.bak 's/echo/echo new/' say", "say", "head\nnew one\nhead\nnew two\nhead\nnew three\n"),
    ],
    ids=["parameters", "a running stage's input", "a finished stage's input", "code"],
)
def test_an_edit_during_a_run_is_an_error_and_the_next_run_is_right(toy, step, edit, file, result):
    """The edit comes after the stage has read the file, where DVC would file the old result under the new content."""
    (toy / "after.sh").write_text(f'if [ "$1" = {step} ] && [ ! -e edited ]; then touch edited; {edit}; fi')
    for end, name in [("> first.txt", "first"), ("> parts/${key}/w", "${key}"), ("> last.txt", "last")]:
        toy.edit("dvc.yaml", end, f"{end} && sh after.sh {name}")
    assert f"{file} changed during the run" in toy.aeshield("repro", "--jobs", 1, fails=True)
    toy.aeshield("repro")
    toy.assert_done(result)


@pytest.mark.parametrize("program", ["dvc", pytest.param("aeshield", marks=pytest.mark.long)])
def test_a_second_run_is_refused_and_harms_nothing(toy, program):
    toy.hold("first")
    with toy.start(program, "repro") as run:
        toy.running("first")
        assert "Another run" in toy.aeshield("repro", fails=True)
        toy.release()
        assert run.wait() == 0
    assert toy.ran() == ["a", "b", "c", "first", "last"]
    toy.assert_done()


def test_a_truncated_output_comes_back_from_the_cache(toy):
    toy.aeshield("repro")
    toy.ran()
    os.truncate(toy / "parts/b/w", 1)
    toy.aeshield("repro")
    assert not toy.ran()
    assert (toy / "parts/b/w").read_text() == "two\n"


def test_a_corrupt_cache_file_that_dvc_trusts_is_made_again(toy):
    toy.aeshield("repro")
    toy.ran()
    copy = cached_copy(toy, "first")
    copy.chmod(0o644)
    copy.write_text("heap\n")
    copy.chmod(0o444)
    (toy / "first.txt").unlink()
    toy.aeshield("repro")
    assert toy.ran() == ["first"]
    assert copy.read_text() == (toy / "first.txt").read_text() == "head\n"
    toy.assert_done()


def test_what_a_killed_dvc_repro_leaves_half_written_loses_no_stage(toy):
    toy.aeshield("repro")
    toy.ran()
    (toy / ".dvc/tmp/rwlock").write_text('{"write": {"')
    lock = (toy / "dvc.lock").read_text()
    (toy / "dvc.lock").write_text(lock[: lock.index("middle@b:") + 14])
    assert "dvc.lock" in toy.aeshield("repro", fails=True)
    (toy / "dvc.lock").unlink()
    toy.aeshield("repro")
    assert toy.ran() == ["last"]  # DVC keeps no run cache for a stage whose outputs are in git
    assert (toy / "dvc.lock").read_text() == lock


def test_a_stage_dies_with_a_killed_dvc_repro(toy):
    toy.edit("dvc.yaml", "sh step.sh first && head -1 input.txt > first.txt", "exec python -m stages.sleep")
    (toy / "stages").mkdir()
    shutil.copy(ROOT / "stages/__init__.py", toy / "stages")
    (toy / "stages/sleep.py").write_text("import os, time\nprint('pid', os.getpid(), flush=True)\ntime.sleep(20)")
    with toy.start("dvc", "repro") as run:
        pid = next(int(line.split()[1]) for line in run.stdout if line.startswith("pid"))
        run.kill()
    wait_for(lambda: is_dead(pid), seconds=5)
