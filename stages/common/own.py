"""Users' code in `own/`: a version of what each recipe uses, through which DVC sees an edit."""

import hashlib
import re
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from aeshield.params import Params, params_for
from stages.common import paths

_SHARING_A_FILE = ("study2.controls", "adaptive.attacks")

sys.path.insert(0, str(paths.OWN.resolve()))


def code_version(target: str | None) -> str:
    """Hash the target's module, each module of `own/` that it mentions, and so on, and the folder's data files."""
    if target is None:
        return ""
    top = re.split("[.:]", target)[0]
    files = [file for file in sorted(paths.OWN.rglob("*")) if file.is_file() and "__pycache__" not in file.parts]
    modules = defaultdict(list)
    for file in (file for file in files if file.suffix == ".py"):
        modules[Path(file.relative_to(paths.OWN).parts[0]).stem].append(file)
    if top not in modules:
        spec = find_spec(top)
        places = [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]] if spec else []
        if not places or any(map(_is_stray, places)):
            raise ValueError(f"The target {target} needs {paths.OWN / top}.py. Only there are its edits noticed.")
        return _hash([file for place in places for file in (place, *sorted(place.rglob("*.py"))) if file.is_file()])
    used = [top]
    for name in used:
        words = {word.decode() for file in modules[name] for word in re.findall(rb"\w+", file.read_bytes())}
        used += sorted(words & modules.keys() - set(used))
    data = [file for file in files if file.suffix not in (".py", ".md")]
    return _hash([*(file for name in used for file in modules[name]), *data])


def versions(params: Params) -> dict[str, str]:
    """Return the text of each file in `data/checked`. It never changes for a recipe of one of our kinds."""
    found: dict[str, set[str]] = {section: set() for section in _SHARING_A_FILE}
    for dataset in params.datasets:
        for key, recipe in params_for(params, dataset).recipes.items():
            shared = next((section for section in _SHARING_A_FILE if key.startswith(f"{section}.")), key)
            found.setdefault(shared, set()).update({code_version(recipe.target)} - {""})
            for option in recipe.options.values() if recipe.target else ():
                if isinstance(option, str) and Path(option).is_file() and not _is_in(Path(option), paths.OWN):
                    raise ValueError(f"{key} reads {option}. Move it to {paths.OWN}/, where its edits are noticed.")
    return {key: " ".join(["valid", *sorted(hashes)]) + "\n" for key, hashes in found.items()}


def refuse_edits(at_start: dict[str, str]) -> None:
    """Fail a stage that ran a target whose code is not what the check saw, since DVC files its result under that."""
    for target, version in at_start.items():
        if target.partition(":")[0] in sys.modules:
            checked = any(version in file.read_text() for file in paths.CHECKED.glob("*"))
            if not checked or code_version(target) != version:
                raise ValueError(f"The code of {target} changed during this run. Run `dvc repro` again.")


def refuse_strays() -> None:
    """Fail if users' code has imported a file of the project that no stage lists."""
    for module in list(sys.modules.values()):
        if (
            isinstance(file := vars(module).get("__file__") if module else None, str)
            and Path(file).is_absolute()
            and _is_stray(Path(file))
        ):
            raise ValueError(
                f"Your code imports {Path(file).name}. Move it to {paths.OWN}/, where its edits are noticed."
            )


def _is_stray(path: Path) -> bool:
    return _is_in(path, Path()) and not any(
        _is_in(path, Path(home)) for home in (paths.OWN, "src", "stages", sys.prefix, sys.base_prefix)
    )


def _is_in(path: Path, folder: Path) -> bool:
    return path.absolute().is_relative_to(folder.absolute())


def _hash(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()[:20]
