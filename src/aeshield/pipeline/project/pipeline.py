"""DVC's side of a run: its graph, and the halves of `Stage.reproduce` before and after a stage's command."""

from pathlib import Path
from typing import Any

import networkx
from dask.system import CPU_COUNT
from dvc.dependency import ParamsDependency
from dvc.output import Output
from dvc.repo import Repo
from dvc.repo.reproduce import collect_stages, get_active_graph, plan_repro
from dvc.stage import PipelineStage, Stage
from dvc.stage.cache import RunCacheNotFoundError
from dvc.stage.run import _enforce_cmd_list
from dvc.stage.serialize import to_single_stage_lockfile
from dvc.utils.serialize import dumps_yaml

from aeshield.pipeline.files import md5_of, write_whole
from aeshield.pipeline.params.whole import DEFAULT_THREADS
from aeshield.pipeline.project.shell import Job


class EditedError(ValueError):
    def __init__(self, path: object) -> None:
        super().__init__(f"{path} changed during the run. Run again: what is still valid is kept.")


class Pipeline:
    def __init__(self, repo: Repo, targets: list[str]) -> None:
        self.repo, self.root = repo, Path(repo.root_dir)
        graph = get_active_graph(repo.index.graph)
        self.stages: list[Stage] = plan_repro(graph, collect_stages(repo, targets or ["dvc.yaml"]))
        self.graph = networkx.DiGraph(graph.subgraph(self.stages))  # from each stage to those that it needs
        files = {stage.path for stage in self.stages if stage.cmd}
        files |= {dep.fs_path for stage in self.stages for dep in stage.params}
        self._definitions = {Path(file): Path(file).read_bytes() for file in files}
        self._seen: dict[str, tuple[Output, Any]] = {}  # each input, with the first hash that a stage used
        self._locks: dict[str, Lockfile] = {}

    def reuse(self, stage: Stage) -> str | None:
        """Settle a stage without its command if DVC would, and say how. Otherwise make it ready to run."""
        self._refuse_new_definitions()
        if not stage.changed():
            how = "unchanged"
        elif stage.frozen or not stage.cmd:
            stage.run()
            self._write_lock(stage)
            how = "verified"
        elif self._restore(stage):
            self._commit(stage)
            how = "restored"
        else:
            stage.save_deps()
            how = None
        self._refuse_new_inputs(stage)
        return how

    def job(self, stage: Stage) -> Job:
        outputs = [self.relative(out.fs_path) for out in stage.outs if not out.persist]
        return Job(stage.addressing, _enforce_cmd_list(stage.cmd), self.relative(stage.wdir), outputs)

    def record(self, stage: Stage, *, in_place: bool) -> None:
        """File a stage's outputs under the inputs that it was started with."""
        if in_place:  # a copy's inputs cannot have changed
            for dep in stage.deps:
                if dep.workspace_status():
                    raise EditedError(dep)
        stage.save_outs()
        self._drop_corrupt_objects(stage)
        self._commit(stage)

    def refuse_edits(self) -> None:
        """Raise if a stage that was settled earlier in this run is stale by now."""
        self._refuse_new_definitions()
        for dep, _ in self._seen.values():
            if dep.workspace_status():
                raise EditedError(dep)

    def jobs_that_fit(self) -> int:
        threads = ParamsDependency(None, None, ["threads"], self.repo).read_params().get("threads")
        return max(1, CPU_COUNT // (threads if isinstance(threads, int) and threads > 0 else DEFAULT_THREADS))

    def relative(self, path: str) -> str:
        return self.repo.fs.relpath(path, self.repo.root_dir)

    def _restore(self, stage: Stage) -> bool:
        stage.remove_outs()
        try:
            self.repo.stage_cache.restore(stage)
        except RunCacheNotFoundError:
            return False
        stage.save(run_cache=False)
        if self._drop_corrupt_objects(stage):
            stage.remove_outs()
            return False
        return True

    def _drop_corrupt_objects(self, stage: Stage) -> bool:
        """DVC trusts any read-only file of its cache, and would copy a damaged one over a good output."""
        hashes = [md5 for out in stage.outs if out.use_cache for md5 in hashed_files(out.fs_path, out.obj).values()]
        objects = {Path(self.repo.cache.local.oid_to_path(md5)): md5 for md5 in hashes}
        corrupt = [path for path, md5 in objects.items() if path.exists() and md5_of(path) != md5]
        for path in corrupt:
            path.unlink()
        return bool(corrupt)

    def _commit(self, stage: Stage) -> None:
        # Without `relink`: where that means copying, DVC would first delete the output, even if caching it failed.
        stage.commit(relink=self.repo.cache.local.cache_types[0] in ("hardlink", "symlink"))
        if any(out.use_cache and out.changed_cache() for out in stage.outs):
            raise OSError(f"Its outputs could not be written to {self.repo.cache.local_cache_dir}.")
        if all(out.use_cache or out.is_metric or out.is_plot for out in stage.outs):  # DVC's rule
            self.repo.stage_cache.save(stage)
        self._write_lock(stage)

    def _write_lock(self, stage: Stage) -> None:
        if not isinstance(stage, PipelineStage):
            stage.dump()
            return
        if stage.path not in self._locks:
            self._locks[stage.path] = Lockfile([other for other in self.stages if other.path == stage.path])
        self._locks[stage.path].record(stage)

    def _refuse_new_definitions(self) -> None:
        for path, content in self._definitions.items():
            if path.read_bytes() != content:
                raise EditedError(self.relative(str(path)))

    def _refuse_new_inputs(self, stage: Stage) -> None:
        for dep in [] if stage.frozen else stage.deps:
            if not isinstance(dep, ParamsDependency):
                _, first = self._seen.setdefault(dep.fs_path, (dep, dep.hash_info))
                if dep.hash_info != first:
                    raise EditedError(dep)


def hashed_files(path: str, hashed: Any) -> dict[Path, str]:
    """Give the MD5 of each file in what DVC has hashed at `path`: a file, or a folder's tree."""
    if not hashed.hash_info.isdir:
        return {Path(path): hashed.hash_info.value}
    return {Path(path, *parts): info.value for parts, _, info in hashed}


class Lockfile:
    def __init__(self, stages: list[PipelineStage]) -> None:
        """Open the lock of one `dvc.yaml`, given its stages in the order in which `dvc repro` would add them."""
        dvcfile = stages[0].dvcfile
        self._path = Path(dvcfile.path).with_suffix(".lock")
        contents = {"schema": "2.0"} | dvcfile.lockfile_contents
        old = contents.pop("stages", {})
        self._head = dumps_yaml(contents) + "stages:\n"
        self._entries = dict.fromkeys([*old, *(stage.name for stage in stages)], "")
        self._entries |= {name: _entry(name, fields) for name, fields in old.items()}

    def record(self, stage: PipelineStage) -> None:
        self._entries[stage.name] = _entry(stage.name, to_single_stage_lockfile(stage))
        write_whole(self._path, (self._head + "".join(self._entries.values())).encode())


def _entry(name: str, fields: Any) -> str:
    return dumps_yaml({"stages": {name: fields}}).removeprefix("stages:\n")
