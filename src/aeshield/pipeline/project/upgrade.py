"""Bring a project up to the installed package, and never lose what its user wrote."""

import hashlib
import json
import re
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from aeshield.pipeline import paths
from aeshield.pipeline.files import WRITTEN, read_json, remove, write_json, write_whole
from aeshield.pipeline.params.reading import check_params
from aeshield.pipeline.params.trees import is_first_form, parse_yaml, read_yaml
from aeshield.pipeline.project.first_form import rewrite_params, rewrite_preset
from aeshield.pipeline.project.layout import LEFT, MERGED, read_template
from aeshield.pipeline.project.repository import install_page

MANIFEST = ".aeshield/files.json"  # the hash of each file as it was shipped, which tells a user's edit from ours

_FIRST_PLOTS = (
    *("study1_informed", "study1_retained", "study1_sweep", "study2_accuracy", "study2_informed", "study2_score"),
    *("robust", "certified", "transfer", "perturbations", "noise"),
)


def is_project(root: Path) -> bool:
    """Tell a project of `aeshield init` from a checkout or a preset's copy."""
    return (root / MANIFEST).exists()


def upgrade(root: Path) -> list[str]:
    """Write each file that the package has changed since the last time, and return their paths."""
    shipped, before = read_template(), read_json(root / MANIFEST) if is_project(root) else {}
    now = {path: _hash(content) for path, content in shipped.items()}
    kept = root / ".aeshield/kept" / time.strftime("%Y-%m-%d-%H%M%S")
    rewritten = _rewritten(root)
    written = []
    for path in sorted((before.keys() | now.keys()) - rewritten.keys()):
        file, new = root / path, shipped.get(path)
        present = file.read_bytes() if file.exists() else None
        users = any(Path(path).is_relative_to(top) for top in LEFT)
        if present == new or (before.get(path) == now.get(path) and (present is not None or users)):
            continue
        if present is not None and _hash(present) != before.get(path):
            if path in MERGED:
                new = _with_lines(present, new or b"")
            elif users:
                if new is not None:
                    write_whole(root / f"{path}.new", new)
                    print(f"Your {path} stays. This aeshield's own is now {path}.new.")
                continue
            else:
                print(
                    f"You had edited {path}, which this aeshield replaces. Yours is kept as {_keep(root, path, kept)}."
                )
        if new is None:
            _remove_ours(file, root)
        else:
            write_whole(file, new)
        written.append(path)
    if rewritten:
        _leave_first_form(root, rewritten, kept)
    if now != before:
        write_whole(root / MANIFEST, json.dumps(now, indent=0, sort_keys=True).encode() + b"\n")
    if not (root / ".dvc/tmp/page.html").exists():
        install_page(root)
    return [*written, *rewritten, *_pin(root)]


def _rewritten(root: Path) -> dict[str, bytes]:
    """Return the presets and then the parameters in today's form, if they are in the first. Nothing is changed yet."""
    if not ((file := root / paths.PARAMS).exists() and is_first_form(old := read_yaml(file))):
        return {}
    try:
        params = rewrite_params(old, file.read_text(encoding="utf-8-sig"))
        check_params(parse_yaml(params, file))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        reason = f"It lacks {error}." if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{file} cannot be rewritten, so nothing was changed. Mend it, and run again. {reason}"
        ) from None
    files = {}
    for preset in sorted(root.glob("presets/*.yaml")):
        try:
            if "studies" not in (changes := read_yaml(preset) or {}):
                files[f"presets/{preset.name}"] = rewrite_preset(old, changes, preset.read_text(encoding="utf-8-sig"))
        except (LookupError, TypeError, AttributeError, ValueError):
            print(f"presets/{preset.name} does not fit your parameters, so it cannot be rewritten.")
    return files | {paths.PARAMS.name: params}


def _leave_first_form(root: Path, rewritten: dict[str, bytes], kept: Path) -> None:
    for path in (*rewritten, *(["dvc.lock"] if (root / "dvc.lock").exists() else [])):
        _keep(root, path, kept)
    for path in ("dvc.lock", ".aeshield/dvc.lock", ".aeshield/site", ".aeshield/python"):
        (root / path).unlink(missing_ok=True)
    # The next report replaces these, or removes those that it no longer makes.
    if (root / paths.PLOTS).is_dir():
        write_json(root / paths.PLOTS / WRITTEN, [f"{name}.{end}" for name in _FIRST_PLOTS for end in ("csv", "png")])
    for path, content in rewritten.items():
        write_whole(root / path, content)
    print(f"params.yaml and the presets are in the new form. They are kept as they were in {kept.relative_to(root)}.")
    print("Nothing reads data/adversarial, data/checked or data/scores any more, so you may delete them.")


def _pin(root: Path) -> list[str]:
    """Pin the installed version in `requirements.txt`, whose other lines stay."""
    file = root / paths.REQUIREMENTS
    old = file.read_bytes() if file.exists() else b""
    pin = b"==" + version("aeshield").encode()
    new, count = re.subn(rb"(?m)^(aeshield(?:\[.*?\])?)==[^\s;]+", rb"\1" + pin, old)
    if (new := new if count else _with_lines(old, b"aeshield" + pin)) == old:
        return []
    write_whole(file, new)
    return [file.name]


def _keep(root: Path, path: str, kept: Path) -> Path:
    write_whole(copy := kept / f"{path}.orig", (root / path).read_bytes())
    return copy.relative_to(root)


def _remove_ours(file: Path, root: Path) -> None:
    """Remove a file, what Python compiled beside it, and the folders that this leaves empty."""
    file.unlink()
    remove(file.parent / "__pycache__")
    with suppress(OSError):
        for folder in file.relative_to(root).parents[:-1]:
            (root / folder).rmdir()


def _with_lines(text: bytes, more: bytes) -> bytes:
    lines = text.splitlines()
    return b"".join(line + b"\n" for line in [*lines, *(line for line in more.splitlines() if line not in lines)])


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
