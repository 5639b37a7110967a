import copy

import pytest
import torch
from torch.testing import assert_close

from aeshield import MLP, QAE, VQC, fit
from aeshield.training import fit_best

SHAPE = (1, 28, 28)
MODELS = {
    "mlp": lambda: MLP(image_shape=SHAPE, n_classes=10),
    "vqc": lambda: VQC(image_shape=SHAPE, n_layers=3, n_classes=10),
    "qae": lambda: QAE(image_shape=SHAPE, n_layers=2),
}


@pytest.mark.parametrize("kind", MODELS)
def test_steps_are_those_of_torchs_adam(digits, kind):
    torch.manual_seed(0)
    ours, data = MODELS[kind](), digits.train[:100]
    theirs = copy.deepcopy(ours)
    history = fit(ours, data.images, data.labels, epochs=5, batch_size=100, lr=0.01)
    optimiser, losses = torch.optim.Adam(theirs.parameters(), lr=0.01), []
    for _ in range(5):
        optimiser.zero_grad()
        (loss := theirs.loss(data.images, data.labels)).backward()
        optimiser.step()
        losses.append(loss.item())
    assert history.losses == pytest.approx(losses, rel=1e-4)
    assert losses[-1] < losses[0]


def test_each_epoch_shows_every_image_once_in_a_new_order(monkeypatch):
    model, seen = MLP(image_shape=(1, 1, 1), n_classes=10), []
    monkeypatch.setattr(model, "loss", lambda x, y: seen.extend(y.tolist()) or model(x).sum())
    fit(model, torch.rand(10, 1, 1, 1), torch.arange(10), epochs=2, batch_size=4)
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("steps", [2, 7, 12])
def test_an_interrupted_run_resumes_to_the_same_bytes(digits, tmp_path, kind, steps):
    """Two starts of three epochs of three steps, cut in the first epoch, in the last, and between the starts."""

    def train(limit, resume):
        taken = []

        def make_model():
            def loss(inputs, targets):
                if model.training:
                    if len(taken) == limit:
                        raise KeyboardInterrupt
                    taken.append(1)
                return type(model).loss(model, inputs, targets)

            model = MODELS[kind]()
            model.loss = loss
            return model

        data = digits.train[:60]
        model, history = fit_best(
            make_model, data.images, data.labels, starts=2, epochs=3, batch_size=20, resume=resume
        )
        return model.state_dict(), history.losses, len(taken)

    unbroken = train(None, None)
    with pytest.raises(KeyboardInterrupt):
        train(steps, tmp_path)
    resumed = train(None, tmp_path)
    assert_close(resumed[:2], unbroken[:2], rtol=0, atol=0)
    assert resumed[2] == 18 - steps // 3 * 3


def test_the_best_start_is_kept(digits):
    made, images = [], digits.train.images[:50]

    def make_model():
        made.append(MODELS["qae"]())
        return made[-1]

    best, _ = fit_best(make_model, images, images, starts=4, epochs=1)
    losses = [model.loss(images, images).item() for model in made]
    assert len(set(losses)) == 4
    assert best.loss(images, images).item() == min(losses)


def test_a_loss_that_turns_nan_stops_training(digits):
    with pytest.raises(FloatingPointError, match=r"mlp .* epoch 1\. Lower lr=1e\+30"):
        fit(MODELS["mlp"](), digits.train.images, digits.train.labels, epochs=2, lr=1e30, name="mlp")
