"""Put the pipeline and the pretrained models into the wheel. An editable install reads them from the checkout."""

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
            build_data["force_include"]["pretrained"] = "aeshield/trained"
