"""The files here are headers with no data behind them, so a reader that decoded first would call them damaged."""

import struct
import zipfile
import zlib

import numpy as np
import pytest

from aeshield.datasets import limits
from aeshield.datasets.load import load_dataset
from tests.datasets.saved_data import save_pictures, save_table


def png_header(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("side", "message"), [(5000, r"1\.0 GiB.*pixels an image"), (10_000, r"1\.1 GiB"), (100_000, r"111\.8 GiB")]
)
def test_huge_pictures(tmp_path, side, message):
    (save_pictures(tmp_path) / "0/huge.png").write_bytes(png_header(side))
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path)


def test_a_huge_npz(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for key, shape in {"x": (10**7, 28, 28), "y": (10**7,)}.items():
            with archive.open(f"{key}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(ValueError, match=r"10,000,000 images of 28×28 would need 29\.3 GiB"):
        load_dataset(tmp_path / "huge.npz")


def test_huge_idx_files(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 10**7, 28, 28))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 10**7))
    with pytest.raises(ValueError, match=r"29\.3 GiB"):
        load_dataset(tmp_path)


def test_a_huge_size(raw_sample):
    with pytest.raises(ValueError, match=r"800 images of 1×4096×4096 would need 50\.0 GiB"):
        load_dataset(raw_sample, size=4096)


def test_a_huge_table_is_judged_by_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 500)
    path = save_table(tmp_path / "long.csv", [[0, 1, i % 2] for i in range(1000)], ["a", "b", "y"])
    with pytest.raises(ValueError, match="judged by its size"):
        load_dataset(path)
