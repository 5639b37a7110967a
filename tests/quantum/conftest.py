import inspect

import pytest


@pytest.fixture
def simulated(monkeypatch):
    """Record the size of every batch that the tiles' kernel takes forwards."""
    from aeshield.quantum.cpu import tiles

    sizes, run = [], tiles.run
    signature = inspect.signature(run.py_func)

    def counted(*arguments):
        given = signature.bind(*arguments).arguments
        if given["thread"] == 0 and not len(given["cotangents"]):
            sizes.append(given["batch"])
        return run(*arguments)

    monkeypatch.setattr(tiles, "run", counted)
    return sizes
