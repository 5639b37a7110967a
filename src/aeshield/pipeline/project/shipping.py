"""Get a stage's inputs to where a worker with no copy of the project can fetch them."""

from pathlib import Path

from dvc.fs import get_fs_config, localfs
from dvc.repo import Repo
from dvc.stage import Stage
from dvc_data.hashfile.build import build

from aeshield.pipeline import paths
from aeshield.pipeline.files import files_through_links, md5_of, read_json
from aeshield.pipeline.project.layout import CODE
from aeshield.pipeline.project.pipeline import EditedError, Pipeline, hashed_files
from aeshield.pipeline.project.store import Manifest, Store, describe


def find_store(root: Path, remote: str | None) -> Store:
    """Give the named remote, or the default one, or else the project's cache."""
    with Repo(str(root)) as repo:
        if not (remote := remote or repo.config["core"].get("remote")):
            return Store({"url": repo.cache.local_cache_dir})
        if remote.lower() not in repo.config["remote"]:
            raise ValueError(f"There is no DVC remote {remote!r}. Add it with `dvc remote add {remote} URL`.")
        return Store(dict(get_fs_config(repo.config, name=remote)))


class Shipping:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._pipeline, self.store = pipeline, store
        self._stored: set[str] = set()
        self._code: dict[Path, str] | None = None

    def can_move(self, stage: Stage) -> bool:
        """A stage runs here if it keeps its last outputs, looks at the whole project, or uses files outside it."""
        inside = all(item.is_in_repo for item in [*stage.deps, *stage.outs] if item not in stage.params)
        is_local = stage.always_changed or (stage.meta or {}).get("local") or any(out.persist for out in stage.outs)
        return inside and not is_local

    def send_inputs(self, stage: Stage) -> Manifest:
        if self._code is None:  # which the tickets name, in the place of dependencies
            root = self._pipeline.root
            users = [path for path in read_json(root / paths.USERS_FILES, []) if not Path(path).is_absolute()]
            tops = [root / path for path in (*CODE, paths.OWN.name, *users) if (root / path).exists()]
            code = [file for top in tops for file in (files_through_links(top) if top.is_dir() else [top])]
            self._code = {file: md5_of(file) for file in code}
        files = dict(self._code)
        for dep in stage.deps:
            files |= self._hash(dep.fs_path) if dep in stage.params else hashed_files(dep.fs_path, dep.obj)
        if new := {md5: file for file, md5 in files.items() if md5 not in self._stored}:
            self.store.put(self._cached(new))
            self._stored |= new.keys()
        return {self._pipeline.relative(str(file)): describe(file, md5) for file, md5 in files.items()}

    def fetch_outputs(self, outputs: Manifest) -> None:
        self.store.get(outputs, self._pipeline.root)
        self._stored |= {file.md5 for file in outputs.values()}

    def _hash(self, path: str) -> dict[Path, str]:
        repo = self._pipeline.repo
        *_, hashed = build(repo.cache.local, path, localfs, "md5", dry_run=True, ignore=repo.dvcignore)
        return hashed_files(path, hashed)

    def _cached(self, files: dict[str, Path]) -> dict[str, Path]:
        """Go by way of the cache, which checks each copy: a file edited since its hashing must not be stored."""
        cache = self._pipeline.repo.cache.local
        cache.add([str(file) for file in files.values()], localfs, list(files), verify=True)
        for md5, file in files.items():
            if not cache.exists(md5):
                raise EditedError(self._pipeline.relative(str(file)))
        return {md5: Path(cache.oid_to_path(md5)) for md5 in files}
