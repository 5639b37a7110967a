"""Write `dvc.lock` with the bytes that DVC gives it, but whole or not at all, and in a millisecond.

DVC parses and rewrites the whole file in place after each stage. That takes seconds, and a kill or a full disk in
the middle loses the record of every stage.
"""

from pathlib import Path
from typing import Any

from dvc.stage import PipelineStage
from dvc.stage.serialize import to_single_stage_lockfile
from dvc.utils.serialize import dumps_yaml

from aeshield.pipeline.files import write_whole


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
