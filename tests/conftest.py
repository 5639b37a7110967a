import gzip
import hashlib
import os
import runpy
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # the test workers share their cores
# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SAMPLE = Path(__file__).parent / "data/mnist"


def pytest_configure(config):
    """ART writes ~/.art when it is first imported, and fails if two workers do so at once."""
    if not hasattr(config, "workerinput") and (art := find_spec("art")):
        runpy.run_path(str(Path(art.origin).with_name("config.py")))


@pytest.fixture(scope="session")
def sample_folder():
    return SAMPLE


@pytest.fixture(scope="session")
def sample_files():
    return {path.stem: gzip.decompress(path.read_bytes()) for path in sorted(SAMPLE.glob("*.gz"))}


@pytest.fixture(scope="session")
def sample_checksums(sample_files):
    return {name: hashlib.sha256(content).hexdigest() for name, content in sample_files.items()}


@pytest.fixture(scope="session")
def raw_sample(tmp_path_factory, sample_files):
    folder = tmp_path_factory.mktemp("raw")
    for name, content in sample_files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="session")
def digits(raw_sample):
    from aeshield.datasets.load import load_dataset

    return load_dataset(raw_sample, validation_fraction=0.2, validation_from="test", stratify=False)


@pytest.fixture
def sample_as_mnist(monkeypatch, tmp_path, sample_checksums):
    """Let the name `mnist` stand for the sample, with a cache folder of its own."""
    from aeshield.datasets import download

    source = {"from": [{"folder": str(SAMPLE)}], "sha256": sample_checksums}
    monkeypatch.setitem(download.KNOWN, "mnist", download.KNOWN["mnist"] | source)
    monkeypatch.setattr(download, "user_cache_path", lambda name: tmp_path / "cache" / name)
