import pytest

from aeshield.params import Params, overlay, read_yaml
from tests.project.projects import ROOT


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"study1": {"code_classifier": {"train": {"jitter": 0.1}}}}, "study1.code_classifier.train.jitter"),
        ({"study2": {"purifiers": {"cae": {"train": {"jitter": 0.1}}}}}, "study2.purifiers.cae.train.jitter"),
        ({"noise": {"attack": {"labels": "predicted"}}}, "noise.attack.labels"),
    ],
)
def test_a_key_that_its_stage_could_not_follow_is_refused_at_once(change, key):
    with pytest.raises(ValueError, match=f"{key} must go"):
        Params.model_validate(overlay(read_yaml(ROOT / "params.yaml"), change))
