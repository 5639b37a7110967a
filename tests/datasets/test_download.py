import gzip
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from aeshield.datasets.download import download

BAD = ["forbidden", "stalls", "html", "truncated", "other_content", "lacks_last"]


@pytest.fixture
def mirror(sample_files):
    """A loopback server whose first path segment says how it misbehaves."""
    requests, released = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            _, manner, name = self.path.removesuffix(".gz").split("/")
            good = gzip.compress(sample_files[name], 1)
            if manner == "stalls":
                released.wait(5)
            elif manner == "forbidden" or (manner == "lacks_last" and name == list(sample_files)[-1]):
                self.send_error(403)
            else:
                self.send_response(200)
                self.end_headers()
                bad = {"html": b"<html>Log in</html>", "truncated": good[:50], "other_content": gzip.compress(b"no")}
                self.wfile.write(bad.get(manner, good))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        released.set()
        server.shutdown()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("manner", BAD)
def test_a_bad_mirror_gives_way_to_the_next(manner, mirror, sample_files, sample_checksums, tmp_path):
    url, _ = mirror
    sources = [("url", f"{url}/{manner}"), ("url", f"{url}/good")]
    assert download(sample_checksums, sources, tmp_path / "raw", timeout=1) == f"url {url}/good"
    assert contents(tmp_path / "raw") == sample_files


def test_failure_names_every_source_and_leaves_nothing(mirror, sample_checksums, tmp_path):
    sources = [("folder", str(tmp_path / "absent")), *(("url", f"{mirror[0]}/{manner}") for manner in BAD)]
    with pytest.raises(ValueError, match="by hand") as failure:
        download(sample_checksums, sources, tmp_path / "raw", timeout=0.5)
    for word in [*(address for _, address in sources), *sample_checksums, str(tmp_path / "raw"), "403", "SHA-256"]:
        assert word in str(failure.value)
    assert not list(tmp_path.iterdir())


def test_verified_files_need_no_request_and_a_damaged_one_is_replaced(mirror, raw_sample, sample_checksums, tmp_path):
    url, requests = mirror
    target = shutil.copytree(raw_sample, tmp_path / "raw")
    download(sample_checksums, [("url", f"{url}/good")], target)
    assert requests == []
    (target / "t10k-labels-idx1-ubyte").write_bytes(b"damaged")
    download(sample_checksums, [("url", f"{url}/good")], target)
    assert contents(target) == contents(raw_sample)


def test_files_put_there_by_hand_may_be_compressed(sample_folder, sample_files, sample_checksums, tmp_path):
    target = shutil.copytree(sample_folder, tmp_path / "raw")
    download(sample_checksums, [], target)
    assert sample_files.items() <= contents(target).items()


def test_a_folder_may_come_from_the_environment(sample_folder, sample_files, sample_checksums, tmp_path, monkeypatch):
    monkeypatch.setenv("AESHIELD_DATA_DIR", str(sample_folder.parent))
    download(sample_checksums, [("folder", "$AESHIELD_DATA_DIR/mnist")], tmp_path / "raw")
    assert contents(tmp_path / "raw") == sample_files


def test_a_missing_package_client_is_one_more_failed_source(sample_folder, sample_checksums, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    sources = [("npm", "anything"), ("apt", "anything"), ("folder", str(sample_folder))]
    assert download(sample_checksums, sources, tmp_path / "raw") == f"folder {sample_folder}"


def test_an_npm_package_gives_only_the_wanted_files(sample_folder, sample_checksums, tmp_path, monkeypatch):
    def pack(command, folder):
        with tarfile.open(folder / "package.tgz", "w:gz") as tar:
            tar.add(sample_folder, "package/data")
            tar.add(__file__, f"../{tmp_path.name}/escaped")

    monkeypatch.setattr("aeshield.datasets.download._run", pack)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert download(sample_checksums, [("npm", "package")], tmp_path / "raw") == "npm package"
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]
