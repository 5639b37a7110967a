"""Bring a project's copy of the code up to the installed package, and never lose what its user wrote."""

import hashlib
import json
import sys
import time
from pathlib import Path

from aeshield.cli.project.files import remove, write_whole
from aeshield.cli.project.layout import LEFT, MERGED, PACKAGE
from aeshield.cli.project.page import install_page
from aeshield.cli.project.template import read_template

MANIFEST = ".aeshield/files.json"  # the hash of each file as it was shipped, which tells a user's edit from ours


def is_study(root: Path) -> bool:
    """Tell a project of `aeshield init` from a checkout or a preset's copy."""
    return (root / MANIFEST).exists()


def upgrade(root: Path) -> list[str]:
    """Write each file that the package has changed since the last time, and return their paths."""
    shipped = read_template()
    before = json.loads((root / MANIFEST).read_bytes()) if is_study(root) else {}
    now = {path: _hash(content) for path, content in shipped.items()}
    kept = root / ".aeshield/kept" / time.strftime("%Y-%m-%d-%H%M%S")
    written = []
    for path in sorted(before.keys() | now.keys()):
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
                write_whole(copy := kept / f"{path}.orig", present)
                print(
                    f"You had edited {path}, which this aeshield replaces. Yours is kept as {copy.relative_to(root)}."
                )
        if new is None:
            file.unlink()
        else:
            write_whole(file, new)
        written.append(path)
    if written:  # numba's cache does not notice a change in a file that a kernel only imports
        for folder in list((root / "src/aeshield").rglob("__pycache__")):
            remove(folder)
    if now != before:
        write_whole(root / MANIFEST, json.dumps(now, indent=0, sort_keys=True).encode() + b"\n")
    _note_environment(root)
    return written


def run_as_stage(root: Path) -> None:
    written = upgrade(root)
    if graph := [path for path in written if path.endswith("dvc.yaml") or path == "params.yaml"]:
        sys.exit(f"\nThis aeshield has a new {' and '.join(graph)}, and DVC had read the old. Run `dvc repro` again.\n")


def _note_environment(root: Path) -> None:
    """Write what git does not carry: the link through which DVC sees the package, its Python, and the plots' page."""
    link = root / ".aeshield/site"
    if link.resolve() != PACKAGE.parent:
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE.parent, target_is_directory=True)
    write_whole(root / ".aeshield/python", sys.executable.encode())
    if not (root / ".dvc/tmp/page.html").exists():
        install_page(root)


def _with_lines(text: bytes, more: bytes) -> bytes:
    lines = text.splitlines()
    return b"".join(line + b"\n" for line in [*lines, *(line for line in more.splitlines() if line not in lines)])


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
