"""What differs from one machine to the next."""

import os
import subprocess
import sys

import aeshield


def test_a_saved_file_is_as_readable_as_any_other(tmp_path):
    before = os.umask(0o027)
    try:
        aeshield.save(aeshield.MLP(image_shape=(1, 2, 2), n_classes=2), tmp_path / "model")
    finally:
        os.umask(before)
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o640


def test_circuits_import_where_numba_has_nowhere_to_cache():
    # Even root, who may write anywhere, finds no place then.
    code = "import numba.core.caching as c; c.CacheImpl._locator_classes = []; import aeshield; print(aeshield.VQC)"
    assert "VQC" in subprocess.check_output([sys.executable, "-c", code], text=True)
