"""What git knows of a folder."""

import subprocess
from pathlib import Path


def describe_commit(folder: Path) -> str | None:
    """Name the checked-out commit, and say if tracked files differ from it. None where there is no commit."""
    commit = last_commit(folder)
    if commit and ask_git(folder, "status", "--porcelain", "--untracked-files=no", "--", "."):
        return f"{commit}, with uncommitted changes"
    return commit or None


def last_commit(folder: Path, *paths: str) -> str | None:
    return ask_git(folder, "log", "-1", "--no-show-signature", "--format=%H of %cs", "--", *paths)


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Return git's answer, or None if there is no git or no repository."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        answer = subprocess.run(command, cwd=folder, capture_output=True, check=True, text=True, errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.strip()
