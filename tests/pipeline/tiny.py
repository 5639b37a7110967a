"""The real pipeline at its smallest, as a project of real files."""

import re
import shutil
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from ruamel.yaml import YAML

from aeshield.pipeline.params.trees import overlay, read_yaml
from aeshield.pipeline.project.presets import copy_project
from aeshield.pipeline.project.repository import init_dvc
from tests.pipeline.project.projects import ROOT, Project, isolating_variables

HERE = Path(__file__).parent


def change(key, value):
    return reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value)


class Tiny(Project):
    def __init__(self, folder):
        self.imports = folder.parent / "imports"
        spy = {"PYTHONPATH": str(HERE / "spy"), "IMPORT_LOG": str(self.imports)}
        super().__init__(folder, **isolating_variables(folder.parent), **spy)

    @classmethod
    def new(cls, folder, sample_folder, checksums):
        source = {"from": [{"folder": str(sample_folder)}], "sha256": checksums}
        presets = read_yaml(ROOT / "presets/smoke.yaml"), read_yaml(HERE / "tiny.yaml")
        copy_project(ROOT, folder, *presets, {"sources": {"mnist": source}})
        shutil.copy(ROOT / ".gitignore", folder)
        (folder / "own").mkdir()
        (project := cls(folder)).run("git", "init", "--initial-branch", "main")
        init_dvc(folder)
        return project

    def copy(self, folder):
        return Tiny(shutil.copytree(self.folder, folder / "project", symlinks=True))

    def repro(self, *arguments, fails=False):
        """Return the stages that ran, less the two that always do, and the output."""
        output = self.run("dvc", "repro", *arguments, fails=fails)
        return set(re.findall(r"Running stage '(.*)'", output)) - {"survey", "plan"}, output

    def stage(self, words, *, fails=False):
        return self.run("python", "-m", "stages", *words.split(), fails=fails)

    def set(self, key, value):
        YAML().dump(overlay(read_yaml(self / "params.yaml"), change(key, value)), self / "params.yaml")

    @contextmanager
    def restoring(self, path):
        before = (self / path).read_bytes()
        try:
            yield
        finally:
            (self / path).write_bytes(before)
