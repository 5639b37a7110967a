"""Let the API reference give pydantic's dataclasses their signatures, as it does the standard library's."""

import griffe


class AsPlainDataclasses(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: object) -> None:
        if "dataclass" in mod.members:
            mod.members["dataclass"].target_path = "dataclasses.dataclass"
