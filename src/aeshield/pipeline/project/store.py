"""Move a project's files to and from a DVC remote, or a DVC cache, by their hashes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dvc.fs import get_cloud_fs, localfs
from dvc_data.hashfile.db import get_odb

from aeshield.pipeline.files import md5_of, remove


class File(NamedTuple):
    md5: str
    executable: bool


Manifest = dict[str, File]  # by each file's path from the project's root


@dataclass(frozen=True)
class Store:
    settings: dict[str, Any]  # a remote's section of DVC's configuration

    def put(self, sources: dict[str, Path]) -> None:
        """Upload the files, given by their hashes, that are not there yet."""
        objects = self._open()
        if new := sorted(sources.keys() - set(objects.oids_exist(list(sources)))):
            objects.add([str(sources[md5]) for md5 in new], localfs, new, check_exists=False)

    def get(self, files: Manifest, root: Path) -> None:
        """Download files, and check each against its hash: DVC itself trusts what it finds."""
        objects = self._open()
        for path, file in files.items():
            source, target = objects.oid_to_path(file.md5), root / path
            remove(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                objects.fs.get_file(source, str(target))
            except FileNotFoundError:
                raise OSError(
                    f"{path} is not in {self.settings['url']}, as seen from this machine. "
                    "Give the project a DVC remote that every machine reaches."
                ) from None
            if md5_of(target) != file.md5:
                target.unlink()
                raise OSError(f"The stored copy of {path} is corrupt. Delete {source}, and run again.")
            if file.executable:
                target.chmod(target.stat().st_mode | 0o100)

    def _open(self) -> Any:
        kind, options, path = get_cloud_fs(None, **self.settings)
        filesystem = kind(**options)
        return get_odb(filesystem, filesystem.join(path, "files", "md5"), hash_name="md5")


def describe(path: Path, md5: str | None = None) -> File:
    return File(md5 or md5_of(path), bool(path.stat().st_mode & 0o100))
