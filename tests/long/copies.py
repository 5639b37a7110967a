"""Unrun copies of a real project, and what two runs of one must agree on."""

from aeshield.pipeline.project.presets import copy_project
from aeshield.pipeline.project.repository import init_dvc
from tests.pipeline.project.projects import Project


def unrun_copy(root, folder, *changes):
    copy_project(root, folder, *changes)
    copy = Project(folder)
    (copy / ".gitignore").write_bytes((root / ".gitignore").read_bytes())
    copy.run("git", "init")
    init_dvc(folder)
    return copy


def results(project):
    """Give the lock, and the bytes of the metrics and plots."""
    lock = project.locked()
    files = [file for folder in ("metrics", "plots") for file in (project / folder).rglob("*") if file.is_file()]
    assert files
    return lock | {str(file.relative_to(project.folder)): file.read_bytes() for file in files}


def assert_same_results(project, reference):
    ours, theirs = results(project), results(reference)
    assert not [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    assert not project.stale()
