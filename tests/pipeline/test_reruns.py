"""What each edit reruns: the pieces whose tickets it changes, and all that is made from those."""

import re
import shutil
from contextlib import chdir

import pytest
from PIL import Image

from aeshield.pipeline import tickets
from aeshield.pipeline.files import read_json
from aeshield.pipeline.params.trees import read_yaml
from tests.pipeline.tiny import Tiny

STAGES = ("train", "purify", "defend", "attack", "blind", "transfer", "informed")


@pytest.fixture(scope="module")
def planned(tmp_path_factory, sample_folder, sample_checksums):
    project = Tiny.new(tmp_path_factory.mktemp("reruns") / "project", sample_folder, sample_checksums)
    project.set("datasets.other", read_yaml(project / "params.yaml")["datasets"]["mnist"])
    project.repro("plan")
    return project


@pytest.fixture(scope="module")
def before(planned):
    return pieces(planned)


@pytest.fixture
def project(planned, before, tmp_path):
    return planned.copy(tmp_path)


def pieces(project):
    """Give each dataset's pieces by their paths, in an order in which they can be made."""
    files = [
        file
        for stage in STAGES
        for file in sorted(project.folder.glob("data/plan/*/**/*.json"))
        if stage in (file.stem, file.parent.name)
    ]
    return {
        (file.relative_to(project / "data/plan").parts[0], f"{piece['stage']}/{piece['name']}"): piece
        for file in files
        for piece in read_json(file)
    }


def reruns(project, before, dataset="mnist"):
    stale = set()
    for (its, path), piece in pieces(project).items():
        if its == dataset and (before.get((its, path)) != piece or stale & {*piece["inputs"].values()}):
            stale.add(path)
    return stale


def replan(project):
    """Plan in this process, which is right unless the project's own code was edited."""
    with chdir(project.folder):
        tickets.plan()


def matching(before, pattern):
    return {path for dataset, path in before if dataset == "mnist" and re.search(pattern, path)}


@pytest.mark.parametrize(
    ("key", "value", "pattern"),
    [
        ("defenses.reject.coverage", 0.9, "qae_hidden/reject"),
        ("classifiers.qae_hidden.train.adversary.eps", 0.2, "qae_hidden"),
        ("classifiers.cnn.channels", [4], "cnn"),
        ("studies.game.game.rounds", 2, "the-game"),
        ("defenses.qae_plus.delta", 0.2, "qae_plus"),
        ("defenses.qae.n_layers", 2, r"[/-]qae(-|$|_plus)"),
        ("defenses.blur.sigma", 2, "blur"),
        ("defenses.dae.train.epochs", 1, "dae|cascade|the-game"),
        ("defenses.dae_hidden.on_codes.hidden", [5], "dae_hidden|the-game"),
        ("defenses.pca.bottleneck", 5, "pca"),
        ("defenses.retrain.examples.eps", [0.3], "retrain"),
        ("studies.study2.mixed.clean_fraction", 0.5, "mixed"),
        ("attacks.fgsm_unclipped.eps", [0.1], "unclipped|mixed"),
        ("attacks.strong.n_images", 5, "strong(-proofs)?$|certified"),
        ("attacks.strong_l2.n_images", 5, "strong_l2|certified"),
        ("threads", 2, ""),
    ],
)
def test_a_changed_key_reruns_exactly_these_pieces(project, before, key, value, pattern):
    project.set(key, value)
    replan(project)
    assert reruns(project, before) == matching(before, pattern) != set()


@pytest.mark.parametrize(
    ("changes", "mark"),
    [
        ({"seeds": [0, 1], "report.eps": 0.3, "studies.study1.summary": [], "studies.robust": None}, None),
        ({"defenses.unused": {"kind": "blur"}, "attacks.pgd.steps": 1}, None),
        (
            {"classifiers.vqc2": {"like": "vqc100", "n_layers": 2}, "studies.study2.classifiers": ["vqc100", "vqc2"]},
            "vqc2",
        ),
        ({"studies.study2.blind": ["fgsm", "fgsm_unclipped", "pgd"]}, "pgd"),
        ({"studies.mine": {"classifiers": ["cnn"], "defenses": ["qae_plus"], "informed": ["strong"]}}, "cnn/qae"),
    ],
)
def test_an_added_or_unused_entry_leaves_all_that_was_there_cached(project, before, changes, mark):
    for key, value in changes.items():
        project.set(key, value)
    replan(project)
    stale = reruns(project, before)
    assert bool(stale) == bool(mark)
    assert all(mark in path for path in stale)


def test_an_edit_for_one_dataset_leaves_the_other_cached(project, before):
    project.set("classifiers.cnn.by_dataset.other.channels", [4])
    replan(project)
    assert (reruns(project, before), reruns(project, before, "other")) == (set(), matching(before, "cnn"))


def test_reworded_messages_and_comments_rerun_nothing_and_an_edited_attack_no_plain_training(project, before):
    project.edit("src/aeshield/training/loop.py", "import math", "import math  # a remark")
    for file in (project / "src/aeshield").rglob("*.py"):
        file.write_text(file.read_text().replace('raise ValueError("', 'raise ValueError("Alas: '))
    project.stage("plan")
    assert not reruns(project, before)

    with (project / "src/aeshield/attacks/square.py").open("a") as file:
        file.write("EDITED = True\n")
    project.stage("plan")
    stale = reruns(project, before)
    assert {path for path in stale if path.startswith(("train", "purify"))} == {"train/qae_hidden/model"}
    assert stale >= matching(before, "^informed/.*strong")


def test_an_edited_kind_reruns_only_the_models_of_that_kind(project, before):
    with (project / "src/aeshield/defenses/cae.py").open("a") as file:
        file.write("EDITED = True\n")
    project.stage("plan")
    assert reruns(project, before) == matching(before, "cae")


READER = """
from pathlib import Path
import torch
from safetensors.torch import load_file
import helper

class Net(torch.nn.Sequential):
    def __init__(self, image_shape, n_classes, folder):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(64, n_classes))
        self.notes = (Path("wei" + "ghts") / ("w" + ".txt")).read_text(), load_file("weights/w.safetensors")

    def unused(self):
        import later
"""


def test_all_that_a_users_class_reads_reruns_it_and_nothing_else(project, tmp_path):
    from safetensors.torch import save_file
    from torch import ones

    for folder in ("weights", "tables"):
        (project / folder).mkdir()
    (project / "tables/linked").symlink_to(elsewhere := tmp_path / "elsewhere", target_is_directory=True)
    (project / "own/helper.py").symlink_to(tmp_path / "helper.py")
    elsewhere.mkdir()
    edits = [
        lambda n: (project / "weights/w.txt").write_text(str(n)),
        lambda n: save_file({"w": ones(n)}, project / "weights/w.safetensors"),
        lambda n: (elsewhere / f"{n}.txt").write_text("a table"),
        lambda n: (tmp_path / "helper.py").write_text(f"N = {n}"),
        lambda n: (project / "own/later.py").write_text(f"N = {n}"),
    ]
    for edit in edits:
        edit(1)
    (project / "own/reader.py").write_text(READER)
    project.set("classifiers.mine", {"target": "reader:Net", "folder": "tables"})
    project.set("studies", dict.fromkeys(read_yaml(project / "params.yaml")["studies"]))
    project.set("studies.mine", {"classifiers": ["mine", "cnn"]})
    project.stage("plan")
    for edit in edits:
        before = pieces(project)
        edit(2)
        project.stage("plan")
        assert reruns(project, before) == matching(before, "mine") != set()
    before = pieces(project)
    (project / "own/unrelated.py").write_text("N = 1")
    (project / "weights/unread.txt").write_text("1")
    project.stage("plan")
    assert not reruns(project, before)


def test_pictures_that_are_added_to_a_linked_class_folder_are_read(project, tmp_path):
    (project / "pictures").mkdir()
    for name in "ab":
        (tmp_path / name).mkdir()
        (project / f"pictures/{name}").symlink_to(tmp_path / name, target_is_directory=True)
        for index in range(10):
            Image.new("L", (4, 4), 10 * index + ord(name)).save(tmp_path / name / f"{index}.png")
    project.set("datasets.pictures", {"path": "pictures"})
    assert project.repro("prepare@pictures")[0] == {"prepare@pictures"}
    shutil.copy(tmp_path / "a/0.png", tmp_path / "a/10.png")
    ran, output = project.repro("prepare")
    assert ran - {"download@mnist"} == {"prepare@pictures"}
    assert sum(map(int, re.search(r"(\d+) training, (\d+) validation, (\d+) test", output).groups())) == 21


def test_a_users_class_on_our_pennylane_device_depends_on_the_simulator(project):
    (project / "own/mine.py").write_text(
        "import pennylane as qml, torch\n"
        "def make():\n"
        "    circuit = lambda inputs: qml.AngleEmbedding(inputs[..., :4], range(4)) and qml.probs(range(4))\n"
        "    layer = qml.qnn.TorchLayer(qml.QNode(circuit, qml.device('aeshield.qubit')), {})\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), layer, torch.nn.Linear(16, 4))\n"
    )
    project.set("classifiers.mine", {"target": "mine:make"})
    project.set("studies.mine", {"classifiers": ["mine"]})
    project.stage("plan")
    assert "aeshield.quantum.pennylane.device" in pieces(project)["mnist", "train/mine/model"]["code"]["modules"]
