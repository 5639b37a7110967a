import pytest

from tests.pipeline.project.projects import Toy, isolating_variables


@pytest.fixture(scope="module", autouse=True)
def _isolated(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "controls").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (isolating_variables(home) | {"TOY": str(home / "controls")}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path / "étude 1")
    yield toy
    toy.release()
    toy.ran()
