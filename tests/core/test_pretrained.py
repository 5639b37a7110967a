"""The models that come with the package, and the figures that their table gives."""

import math

import pytest
from scipy import stats

import aeshield
from aeshield.core.pretrained import FOLDER, names
from aeshield.evaluation import score

TABLE = aeshield.pretrained()


def test_the_table_has_every_model_and_they_fit_in_30_megabytes():
    assert sorted(TABLE.index) == names()
    assert sum(file.stat().st_size for file in FOLDER.rglob("*")) < 30e6
    with pytest.raises(ValueError, match="Choose from .*mnist/proved_cnn"):  # noqa: RUF043
        aeshield.pretrained("../tests/data/format1/imported")


@pytest.mark.parametrize("name", [name for name in TABLE.index if name.startswith("mnist/")])
@pytest.mark.usefixtures("sample_as_mnist")
def test_a_models_figures_fit_what_it_does_on_the_sample(name):
    model, row = aeshield.pretrained(name), TABLE.loc[name]
    test = aeshield.load_dataset("mnist").test.resized(model.image_shape)
    found = {"clean": score(model, test).correct_accepted}
    if row.proved > 50:
        found["proved"] = int(aeshield.certify(model, test[:50], eps=row.eps, radii=False).proved.sum())
    for figure, count in found.items():
        total = len(test) if figure == "clean" else 50
        table = [[count, total - count], [right := round(row[figure] * row.images / 100), row.images - right]]
        assert stats.fisher_exact(table).pvalue > 0.001, figure


@pytest.mark.long
@pytest.mark.parametrize("name", TABLE.index)
def test_a_models_figures_are_true_on_their_own_images(name):
    """Another processor may round an image or two the other way. What is proved needs no attack."""
    model, row = aeshield.pretrained(name), TABLE.loc[name]
    test = aeshield.load_dataset(name.partition("/")[0]).test[: row.images].resized(model.image_shape)
    rest, n_proved = test, 0
    if not math.isnan(row.proved):
        (proved,) = aeshield.certify(model, test, eps=row.eps, radii=False).proved
        rest, n_proved = test[~proved], int(proved.sum())
        assert 100 * n_proved / len(test) == pytest.approx(row.proved, abs=0.41)
    assert 100 * score(model, test).accuracy == pytest.approx(row.clean, abs=0.41)
    left = n_proved + aeshield.evaluate(model, rest, eps=row.eps)[0].correct_accepted
    assert 100 * left / len(test) == pytest.approx(row.attacked, abs=1.3)
