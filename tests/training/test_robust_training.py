"""Adversarial training, schedules, penalties, and the models that they are for."""

import numpy as np
import pytest
import torch
from torch import nn

import aeshield
from aeshield import MLP, Adversary, Hidden, calibrate, evaluate, fit
from aeshield.defenses.conv_encoder import ConvEncoder
from aeshield.defenses.subspace import Subspace
from aeshield.evaluation import score
from aeshield.pipeline.work.game import equilibrium
from aeshield.training.examples import jittered
from aeshield.training.progress import Progress


def linear(n_inputs=2):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(n_inputs, 2))


@pytest.fixture(scope="module")
def brittle():
    """Feature 0 is right for 90% and survives eps 0.1. The others are always right, and do not survive it."""
    torch.manual_seed(0)
    labels = torch.randint(2, (600,))
    sturdy = torch.where(torch.rand(600) < 0.9, labels, 1 - labels)
    return torch.cat([sturdy[:, None], 0.45 + 0.1 * labels[:, None].expand(-1, 20)], 1), labels


def test_adversarial_training_gives_up_the_brittle_features(brittle):
    best = (brittle[0][:, 0] == brittle[1]).float().mean().item()
    plain, robust = linear(21), linear(21)
    fit(plain, *brittle, epochs=100, batch_size=50, lr=0.1)
    fit(robust, *brittle, epochs=15, batch_size=50, lr=0.02, adversary=Adversary(eps=0.1, steps=2))
    assert [outcome.accuracy for outcome in evaluate(plain, *brittle, [0, 0.1])] == [1, 0]
    assert evaluate(robust, *brittle, 0.1)[0].accuracy == pytest.approx(best)


def test_the_adversarys_loss_is_the_worst_case_of_a_linear_model_on_its_ramp():
    model, images, labels = linear(), torch.full((4, 2), 0.5), torch.zeros(4, dtype=torch.long)

    def loss(inputs, targets):
        return nn.functional.cross_entropy(model(inputs), targets)

    towards = (model[1].weight[1] - model[1].weight[0]).sign()
    adversary = Adversary(eps=0.2, steps=2, ramp=0.5, clean_weight=0.25)
    for done, eps in [(0, 0), (0.25, 0.1), (0.9, 0.2)]:
        wanted = 0.75 * loss(images + eps * towards, labels) + 0.25 * loss(images, labels)
        torch.testing.assert_close(adversary.loss(model, images, labels, done), wanted)
    right = model(images + 0.2 * towards).softmax(1)[0, 0]
    torch.testing.assert_close(Adversary(eps=0.2, give_up=0.5).loss(model, images, labels, 1), 2 - 2 * right.sqrt())


def test_a_cosine_schedule_with_decay_and_a_penalty_is_torchs(brittle):
    def size(model, inputs):
        return model[1].weight.abs().sum()

    ours, theirs = linear(21), linear(21)
    fit(ours, *brittle, epochs=8, batch_size=600, lr=0.1, schedule="cosine", weight_decay=0.3, penalties={size: 0.01})
    optimiser = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 8)
    for _ in range(8):
        optimiser.zero_grad()
        (nn.functional.cross_entropy(theirs(brittle[0]), brittle[1]) + 0.01 * size(theirs, None)).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_the_best_epoch_is_kept_also_across_a_kill(brittle, tmp_path, monkeypatch):
    """The validation labels are the wrong ones, so each epoch is worse than the one before."""
    settings = dict(epochs=6, batch_size=200, lr=0.02, validation=(brittle[0], 1 - brittle[1]))
    model, again, write = linear(21), linear(21), Progress.write
    accuracies = fit(model, *brittle, **settings).accuracies
    assert score(model, *settings["validation"]).accuracy == max(accuracies) > accuracies[-1]

    def die_late(self, path):
        write(self, path)
        if len(self.history.losses) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Progress, "write", die_late)
        fit(linear(21), *brittle, **settings, resume=tmp_path / "epoch")
    assert fit(again, *brittle, **settings, resume=tmp_path / "epoch").accuracies == accuracies
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_jitter_moves_the_centre_by_its_amount_of_half_the_side():
    torch.manual_seed(0)
    images = torch.zeros(2000, 1, 41, 41)
    images[..., 19:22, 19:22] = 1
    rows = jittered(images, 0.05).sum((1, 3))
    centres = (rows * torch.arange(41)).sum(1) / rows.sum(1)
    assert (centres.mean().item(), centres.std().item()) == pytest.approx((20, 0.05 * 41 / 2), abs=0.07)


def test_a_module_with_one_logit_trains(brittle):
    torch.manual_seed(0)
    model = nn.Linear(21, 1)
    fit(model, *brittle, epochs=100, batch_size=50, lr=0.1)
    assert torch.equal(model(brittle[0])[:, 0] > 0, brittle[1] == 1)


@pytest.mark.parametrize(
    ("options", "message"), [({"schedule": "linear"}, "one_cycle"), ({"penalties": {"size": 1}}, "size_penalty")]
)
def test_a_wrong_option_is_named(brittle, options, message):
    with pytest.raises(ValueError, match=message):
        fit(linear(21), *brittle, epochs=1, **options)


def test_the_subspace_starts_as_the_one_that_post_selection_passes_most(digits):
    encoder, images = Subspace(image_shape=(1, 28, 28), n_latent=3), digits.train.images
    encoder.prepare(images)
    singular = np.linalg.svd(nn.functional.normalize(images.flatten(1)).numpy(), compute_uv=False)
    assert encoder.trash_fidelity(images).mean().item() == pytest.approx((singular[:8] ** 2).sum() / len(images), 1e-4)
    assert encoder.n_trash == 7


def test_qae_hidden_is_a_unitary_a_post_selection_and_a_circuit_in_pennylane():
    import pennylane as qml
    from scipy.linalg import null_space

    torch.manual_seed(0)
    head = {"kind": "vqc", "n_qubits": 4, "n_layers": 3}
    model = Hidden(image_shape=(1, 4, 4), n_classes=3, encoder={"kind": "subspace", "n_latent": 2}, head=head)
    images, encoder = torch.rand(20, 1, 4, 4), model.front.autoencoder
    fit(model, images, torch.arange(20) % 3, epochs=3, lr=0.5, penalties={"fidelity": 0.1})
    basis = encoder.basis.detach().double().numpy()

    def encode():
        qml.AmplitudeEmbedding(images[0].flatten().double().numpy(), range(4), normalize=True)
        qml.QubitUnitary(np.vstack([basis, null_space(basis).T]), range(4))

    def classify():
        encode()
        qml.measure(0, postselect=0), qml.measure(1, postselect=0)
        qml.StronglyEntanglingLayers(model.classifier.weights.detach().double().numpy(), range(4))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    device = qml.device("default.qubit")
    assert model(images)[0].tolist() == pytest.approx(qml.QNode(classify, device)(), abs=1e-4)
    success = qml.QNode(lambda: (encode(), qml.probs([0, 1]))[1], device)()[0]
    assert encoder.trash_fidelity(images)[0].item() == pytest.approx(success, abs=1e-5)
    labels = model(images).argmax(1)
    assert (model(aeshield.certify(model, images, labels).witness).argmax(1) != labels).all()


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 7, 10), (1, 1, 5)])
def test_the_encoder_sees_every_pixel_of_any_shape(shape):
    torch.manual_seed(0)
    images = torch.rand(8, *shape, requires_grad=True)
    ConvEncoder(image_shape=shape, contrast=5)(images).sum().backward()
    assert images.grad.abs().amax(0).min() > 0


def test_any_model_gets_a_reject_option_at_the_coverage_asked(digits, tmp_path):
    torch.manual_seed(0)
    model, held_out = MLP(image_shape=(1, 28, 28), n_classes=10), digits.test[:100]
    fit(model, digits.train.images, digits.train.labels, epochs=10)
    aeshield.save(calibrate(calibrate(model, held_out.images, coverage=0.5), held_out.images), tmp_path / "model")
    before, after = (score(m, held_out.images, held_out.labels) for m in (model, aeshield.load(tmp_path / "model")))
    assert after.rejection_rate == 0.05
    assert after.wrong_accepted < before.wrong_accepted


def test_a_reject_option_keeps_the_rule_that_a_defense_has():
    images = torch.linspace(0, 1, 100)[:, None]

    def defense(images):
        return aeshield.Verdict(torch.cat([images, -images], 1), 0.975 - images[:, 0])

    assert calibrate(defense, images.numpy())(images).accepted.nonzero()[:, 0].tolist() == list(range(2, 97))
    with pytest.raises(ValueError, match="already rejects"):
        calibrate(defense, images, coverage=0.99)


def test_the_equilibrium_of_a_game_with_a_closed_form():
    """The last row and the last column are dominated, which leaves a 2 × 2 game with no saddle point."""
    mix = equilibrium(np.array([[0.9, 0.1, 1], [0.3, 0.5, 1], [0.2, 0, 1]]))
    assert mix.value == pytest.approx(0.42)
    assert [*mix.defenders, *mix.attackers] == pytest.approx([0.2, 0.8, 0, 0.4, 0.6, 0])


def test_arrays_float_labels_and_a_last_batch_of_one_train_as_tensors_do(brittle):
    images, labels = brittle[0][:129], brittle[1][:129]
    first, second = (nn.Sequential(linear(21), nn.BatchNorm1d(2)) for _ in range(2))
    fit(first, images, labels, epochs=2, batch_size=64)
    fit(second, images.double().numpy(), labels.float().numpy()[:, None], epochs=2, batch_size=64)
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    assert first[1].num_batches_tracked == 4


def test_an_empty_validation_set_is_refused(brittle):
    with pytest.raises(ValueError, match="validation_fraction"):
        fit(linear(21), *brittle, epochs=1, validation=(brittle[0][:0], brittle[1][:0]))


def test_a_frozen_part_keeps_its_statistics(brittle):
    model = nn.Sequential(linear(21), nn.BatchNorm1d(2).requires_grad_(False))
    fit(model, *brittle, epochs=1)
    assert not model[1].running_mean.any()


def test_further_training_keeps_a_trained_subspace_even_of_two_features():
    torch.manual_seed(0)
    images, head = torch.rand(200, 1, 1, 2), {"kind": "vqc", "n_layers": 2, "logit_scale": 10}
    model, labels = (
        Hidden(image_shape=(1, 1, 2), n_classes=2, encoder={"kind": "subspace"}, head=head),
        images.flatten(1).argmax(1),
    )
    fit(model, images, labels, epochs=30, lr=0.1)
    before = model(images)
    fit(model, images[:20], labels[:20], epochs=0)
    assert torch.equal(model(images), before)
    assert (before.argmax(1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("proof_weight", [1, 0.5])
def test_training_for_proofs_gives_a_network_that_intervals_prove(proof_weight):
    torch.manual_seed(0)
    labels = torch.arange(600) % 2
    images = torch.rand(600, 1, 4, 4)
    images[:, 0, 0, :2] = labels[:, None] * 0.7 + 0.15  # two pixels hold the class, and the rest are noise

    def proved(**options):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))
        history = aeshield.fit(model, images, labels, epochs=12, batch_size=50, lr=0.02, schedule="cosine", **options)
        return aeshield.certify(model, images[:100], labels[:100], 0.25).proved.float().mean(), history

    share, history = proved(adversary=aeshield.Adversary(eps=0.25, proof_weight=proof_weight), beta2=0.98)
    assert share == max(history.accuracies) == 1
    assert proved()[0] < 0.5


def test_a_penalty_behind_a_fixed_front_end_is_taken_on_what_its_part_sees():
    torch.manual_seed(0)
    head = dict(kind="hidden", encoder=dict(kind="subspace", n_latent=1), head=dict(kind="mlp"))
    model = aeshield.Hidden(image_shape=(1, 2, 4), n_classes=2, encoder=dict(kind="thresholds"), head=head)
    bits, labels = torch.eye(2).repeat(8, 4).view(16, 1, 2, 4), torch.arange(16) % 2
    images = 0.6 * bits + 0.3 * torch.rand(16, 1, 2, 4)  # whose bits span two dimensions, and they themselves eight
    plain, penalised = (
        aeshield.fit(model, images, labels, epochs=1, lr=0, penalties={"fidelity": weight}).losses[0]
        for weight in (0, 1)
    )
    assert penalised == pytest.approx(plain, abs=1e-5)


def test_nearest_jitter_moves_pixels_and_makes_no_new_greys():
    images = torch.rand(4, 1, 9, 9).round()
    moved = jittered(images, 0.2, "nearest")
    assert (set(moved.unique().tolist()), torch.equal(moved, images)) == ({0, 1}, False)
