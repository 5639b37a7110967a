import os
import re
import shutil
import subprocess
from itertools import count

import pytest

from tests.long.copies import unrun_copy
from tests.pipeline.project.projects import Toy

pytestmark = pytest.mark.long

PAGE = 4096


@pytest.fixture
def disk(tmp_path):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def leave_free(disk, size):
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - size)


def test_a_disk_that_fills_at_any_page_of_a_run_loses_nothing(disk):
    for pages in count():
        toy = Toy(disk / str(pages))
        leave_free(disk, pages * PAGE)
        output = toy.aeshield("repro", "--jobs", 1, fails=None)
        (disk / "filler").unlink()
        finished = {name.removeprefix("middle@") for name in re.findall(r"ran +(\S+) in", output)}
        toy.ran()
        toy.aeshield("repro")
        assert not finished & set(toy.ran())
        toy.assert_done()
        if len(finished) == 5:
            break
        assert re.search("No space left|disk is full", output), output
    assert pages > 10


def test_a_real_stage_on_a_full_disk_leaves_no_file_and_then_the_right_one(study, disk):
    project, file = unrun_copy(study.folder, disk / "project"), "data/datasets/mnist.safetensors"
    project.run("aeshield", "repro", "download")
    leave_free(disk, (study / file).stat().st_size // 2)
    output = project.run("aeshield", "repro", "prepare", fails=True)
    assert re.search("No space left|disk is full", output), output
    assert not (project / file).exists()
    (disk / "filler").unlink()
    project.run("aeshield", "repro", "prepare")
    assert (project / file).read_bytes() == (study / file).read_bytes()
