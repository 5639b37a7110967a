"""Put the pipeline into the wheel, for `aeshield init`. An editable install reads it from the checkout."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Template(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            layout = runpy.run_path(str(Path(self.root, "src/aeshield/pipeline/project/layout.py")))
            for path in layout["TEMPLATE"]:
                build_data["force_include"][path] = f"aeshield/{layout['name_in_wheel'](path)}"
