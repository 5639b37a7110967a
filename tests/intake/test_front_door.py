"""`evaluate`, `fit`, `calibrate` and `certify` take the same models, data and bounds, or refuse them at once."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import aeshield
from aeshield import CNN, FGSM, MLP, PGD, QAE, VQC, Adversary, Budget, Defense, calibrate, certify, evaluate, fit
from aeshield.core.model import build
from aeshield.datasets.store import Split
from aeshield.evaluation import generate, score
from aeshield.intake.job import admit

with torch.random.fork_rng():
    torch.manual_seed(0)
    MODEL, FEATURES = VQC(image_shape=(1, 1, 6), n_layers=2, n_classes=3), torch.rand(23, 6)
    PLAIN, PICTURES = (
        nn.Sequential(nn.Linear(6, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 3)).eval(),
        torch.rand(9, 3, 8, 8),
    )
MODEL.classes = ["b", "a", "c"]
LABELS, SHUFFLED = torch.arange(23) % 3, np.random.default_rng(0).permutation(100)[:23]
FRAME = pd.DataFrame(FEATURES.numpy(), SHUFFLED, list("uvwxyz"))

DATA = {
    "float64": lambda: (FEATURES.double(), LABELS),
    "one-hot": lambda: (FEATURES, one_hot(LABELS)),
    "one-hot floats": lambda: (FEATURES.numpy(), np.eye(3)[LABELS]),
    "a column": lambda: (FEATURES, LABELS[:, None].float()),
    "lists": lambda: (FEATURES.tolist(), LABELS.tolist()),
    "a frame": lambda: (FRAME, pd.Series(LABELS.numpy(), SHUFFLED)),
    "nullable columns": lambda: (FRAME.astype({"u": "Float64"}), pd.Series(LABELS.numpy(), SHUFFLED, "Int64")),
    "dummies": lambda: (FRAME, pd.get_dummies(pd.Series(LABELS.numpy(), SHUFFLED))),
    "names": lambda: (FRAME, pd.Series(np.array(MODEL.classes)[LABELS], SHUFFLED, "category")),
    "a loader": lambda: (DataLoader(TensorDataset(FEATURES, LABELS), batch_size=5),),
    "a dataset": lambda: (TensorDataset(FEATURES, LABELS),),
    "a split": lambda: (Split(FEATURES, LABELS),),
}


def everything(*data, **bounds):
    trained = copy.deepcopy(MODEL)
    fit(
        trained,
        *data,
        epochs=1,
        adversary=Adversary(eps=0.1, steps=1),
        validation=data if data[1:] else data[0],
        **bounds,
    )
    (outcome,) = evaluate(MODEL, *data, eps=0.1, attack=FGSM(), keep_images=True, **bounds)
    threshold = calibrate(MODEL, data[0], coverage=0.5, **bounds).threshold
    return (
        trained.weights,
        outcome.correct,
        outcome.images.float(),
        threshold,
        certify(MODEL, *data, **bounds).linf.float(),
    )


@pytest.mark.parametrize("form", DATA)
def test_every_form_of_data_gives_the_same_results(form):
    assert_close(everything(*DATA[form]()), everything(FEATURES, LABELS), atol=1e-4, rtol=1e-4)


def test_series_as_bounds_go_by_name():
    bounds = FRAME.min()[::-1], FRAME.max()
    assert_close(everything(FRAME, LABELS, bounds=bounds), everything(FEATURES, LABELS, bounds=FEATURES.aminmax(dim=0)))


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ((FEATURES, LABELS + 0.5), "class indices.*0.5"),
        ((FEATURES, LABELS + 1), "3 classes"),
        ((FEATURES, 2 * (LABELS % 2) - 1), "-1 to 1"),
        ((FEATURES, one_hot(LABELS) * 0.9), "one-hot"),
        ((FEATURES, one_hot(LABELS % 2)), "a column for each"),
        ((FEATURES, ["d"] * 23), "got 'd'"),
        ((FEATURES, LABELS[:5]), r"\(5,\)"),
        ((FEATURES * torch.nan, LABELS), "(?i)nan"),
        ((FRAME, pd.Series(LABELS.numpy(), sorted(SHUFFLED))), "another order"),
        ((TensorDataset(FEATURES, LABELS, LABELS),), "3 members"),
        ((TensorDataset(FEATURES, LABELS), LABELS), "their own labels"),
        ((FEATURES[:, :5], LABELS), "takes images of shape"),
    ],
)
def test_what_is_unclear_is_refused_by_all_and_changes_nothing(data, named):
    model = copy.deepcopy(MODEL)
    for call in (
        lambda: evaluate(model, *data, eps=0.1),
        lambda: certify(model, *data),
        lambda: fit(model, *data, epochs=1),
        lambda: fit(model, FEATURES, LABELS, epochs=1, validation=data if data[1:] else data[0]),
    ):
        with pytest.raises(ValueError, match=named):
            call()
    assert torch.equal(model.weights, MODEL.weights)


def test_standardised_data_needs_its_bounds_before_any_training():
    standard, model = 4 * FEATURES - 2, copy.deepcopy(PLAIN)
    for call in (
        lambda: fit(model, standard, LABELS, epochs=1, adversary=Adversary(eps=0.1)),
        lambda: calibrate(model, standard),
    ):
        with pytest.raises(ValueError, match=r"bounds=\(low, high\)"):
            call()
    assert_close(model.state_dict(), PLAIN.state_dict(), rtol=0, atol=0)
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    fit(model, standard, LABELS, epochs=2, adversary=Adversary(eps=0.5, ramp=0, bounds=(-2, 2)))
    assert [float(side) for side in torch.cat(seen).aminmax()] == [-2, 2]
    assert score(calibrate(model, standard, coverage=1, bounds=(-2, 2)), standard, LABELS).rejection_rate == 0
    with pytest.raises(ValueError, match="once"):
        fit(model, standard, LABELS, epochs=1, adversary=Adversary(eps=0.5, bounds=(-2, 2)), bounds=(-3, 3))


def test_jitter_keeps_standardised_images_in_their_range():
    model, seen = nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), []
    model.register_forward_pre_hook(lambda part, inputs: seen.append(inputs[0].min()) if part.training else None)
    fit(model, PICTURES - 5, LABELS[:9], epochs=1, jitter=0.05)
    assert -5 <= seen[0] < -4


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (1, 3, 1, 1)])
def test_each_channel_has_its_own_bounds(shape):
    high = torch.tensor([1.0, 2, 3])
    budget = Budget(9, bounds=(0, high.view(shape)))
    examples = generate(lambda x: x.mean((1, 2, 3)) - 9, PICTURES, [0] * 9, attack=FGSM(loss="margin"), budget=budget)
    assert torch.equal(examples, high.view(3, 1, 1).expand_as(PICTURES))


@pytest.mark.parametrize(("shape", "images"), [((8,), PICTURES), ((8, 8, 3), PICTURES), ((3,), PICTURES[..., :3])])
def test_bounds_that_could_be_for_another_axis_are_refused(shape, images):
    with pytest.raises(ValueError, match="bounds of shape"):
        evaluate(lambda x: x.flatten(1), images, [0] * 9, 0.1, bounds=(0, torch.ones(shape)))


def test_an_eps_for_each_feature_is_no_sweep():
    for images, eps in [
        (FEATURES, 0.1 * FEATURES.std(0)),
        (FRAME, 0.1 * FRAME.std()),
        (PICTURES, 8 / 255 / np.array([0.229, 0.224, 0.225])),
        (PICTURES, torch.ones(3, 1, 1)),
    ]:
        with pytest.raises(ValueError, match="each feature or channel"):
            evaluate(lambda x: x.flatten(1), images, [0] * len(images), eps)
    for eps in (np.linspace(0.1, 0.6, 6), torch.tensor([0, 1, 2, 4, 8, 16]) / 255, FEATURES.std(0).tolist()):
        assert len(evaluate(MODEL, FEATURES, LABELS, eps, attack=FGSM())) == 6


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", [PGD(), None, lambda model, images, labels, budget: images + budget.eps])
@pytest.mark.parametrize(("dtype", "unit"), [(torch.bfloat16, 1), (torch.float16, 8), (torch.float32, 2**16)])
def test_rounding_never_leaves_the_budget(dtype, unit, attack, norm):
    model, images, eps = copy.deepcopy(PLAIN).to(dtype), (unit * FEATURES).to(dtype), 0.002 if norm == "linf" else 0.006
    labels = score(lambda x: model(x / unit), images, LABELS).predictions
    options = dict(attack=attack, norm=norm, bounds=(0, unit), keep_images=True)
    (outcome,) = evaluate(lambda x: model(x / unit), images, labels, eps, **options)
    distances = (outcome.images.double() - images.double()).norm(np.inf if norm == "linf" else 2, dim=1)
    assert eps / 2 < distances.max() <= 1.0001 * eps


def exported(size):
    return torch.export.export(PLAIN, (FEATURES[:size],))


MODELS = {
    "frozen": lambda: torch.jit.freeze(torch.jit.script(PLAIN)),
    "traced": lambda: torch.jit.trace(PLAIN, FEATURES),
    "exported": lambda: exported(7),
    "an exported module": lambda: exported(5).module(),
    "exported for all images": lambda: exported(23).module(),
    "a fixed batch": lambda: lambda x: PLAIN(x.view(32, 6)),
    "a fixed batch, unnamed": lambda: lambda x: PLAIN(x) if len(x) == 16 else None,
    "two plain modules": lambda: Defense(front=PLAIN[:2], classifier=PLAIN[2:]),
    "float64": lambda: copy.deepcopy(PLAIN).double(),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_every_form_of_a_model_gives_the_same_results(name):
    def results(model):
        (outcome,) = evaluate(model, FEATURES, LABELS, 0.1, attack=PGD(), keep_images=True)
        return (
            outcome.images,
            outcome.correct,
            calibrate(model, FEATURES)(FEATURES).slack.float(),
            len(outcome.warnings),
        )

    assert_close(results(MODELS[name]()), results(PLAIN))


@pytest.mark.parametrize("name", ["an exported module", "two plain modules", "float64"])
def test_those_with_weights_train(name):
    losses = fit(copy.deepcopy(MODELS[name]()), FEATURES, LABELS, epochs=30, batch_size=5, lr=0.02).losses
    assert losses[-1] < 0.95 * losses[0]


def test_complex_weights_train_as_under_torchs_adam():
    class Complex(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(3, 6, dtype=torch.complex64))

        def forward(self, images):
            return (images.to(self.weight.dtype) @ self.weight.mH).abs()

    theirs = copy.deepcopy(ours := Complex())
    fit(ours, FEATURES, LABELS, epochs=3, lr=0.1)
    optimiser = torch.optim.Adam(theirs.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.cross_entropy(theirs(FEATURES), LABELS).backward()
        theirs.weight.grad = theirs.weight.grad.resolve_conj()
        optimiser.step()
    assert_close(ours.weight, theirs.weight)


def test_an_autoencoder_takes_float64_and_a_labelled_loader():
    models = [build("cae", {}, image_shape=(3, 8, 8), n_classes=2)]
    models += [copy.deepcopy(models[0]) for _ in range(2)]
    for model, inputs in zip(models, (PICTURES, PICTURES.double(), TensorDataset(PICTURES, LABELS[:9])), strict=True):
        fit(model, inputs, epochs=1)
        assert_close(model.state_dict(), models[0].state_dict())


def test_a_scikit_learn_pipeline_gets_its_columns_and_its_own_labels():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    labels = 1 + FRAME[["u", "x", "z"]].to_numpy().argmax(axis=1)
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), ["z", "u", "x"])), LogisticRegression())
    right = pipeline.fit(FRAME, labels).predict(FRAME) == labels
    for model, features in [(pipeline, FRAME.iloc[:, ::-1]), (pipeline.predict_proba, FEATURES)]:
        assert score(model, features, labels).correct.tolist() == right.tolist()
    assert score(lambda x: pipeline.predict_proba(x), FRAME, labels - 1).correct.tolist() == right.tolist()
    with pytest.raises(ValueError, match="same order"):
        score(LogisticRegression().fit(FRAME, labels), FRAME.iloc[:, ::-1], labels)


def test_images_and_labels_follow_the_model_to_its_device(monkeypatch):
    from aeshield.intake import job

    monkeypatch.setattr(job, "conform", lambda model, *_: lambda images: torch.zeros(len(images), 3))
    admitted = job.admit(copy.deepcopy(PLAIN).to("meta"), FEATURES, LABELS)
    assert admitted.images.device.type == admitted.labels.device.type == "meta"


SHAPED = {
    "mlp": {},
    "cnn": {},
    "vqc": {"n_layers": 1},
    "qae": {"n_layers": 1},
    "hidden": {"encoder": {"kind": "subspace"}, "head": {"kind": "mlp"}},
    "normalize": {"mean": [0.1, 0.2, 0.3], "std": 2},
    **{kind: {} for kind in ("autoencoder", "cae", "pca", "subspace", "conv_encoder", "blur", "bit_depth")},
}


@pytest.mark.parametrize("kind", SHAPED)
def test_our_models_take_their_own_shape_and_flat_rows_alone(kind, tmp_path):
    aeshield.save(build(kind, SHAPED[kind], image_shape=(3, 8, 8), n_classes=3), tmp_path / "model")
    model = aeshield.load(tmp_path / "model")
    whole, flat = (model(each)[0] if kind == "qae" else model(each) for each in (PICTURES, PICTURES.flatten(1)))
    assert_close(whole.flatten(1), flat)
    for wrong in (PICTURES.permute(0, 2, 3, 1), PICTURES[..., :7, :7], PICTURES.flatten(1)[:, 1:]):
        with pytest.raises(ValueError, match=r"takes images of shape \(3, 8, 8\)"):
            model(wrong)
        with pytest.raises(ValueError, match=r"takes images of shape \(3, 8, 8\)"):
            fit(model.requires_grad_(), wrong, LABELS[:9], epochs=1)


@pytest.mark.parametrize("model", [MLP, CNN])
def test_no_adapter_flattens_its_way_past_that(model):
    model = model(image_shape=(3, 8, 8), n_classes=3)
    with pytest.raises(ValueError, match="channels first"):
        score(lambda x: model(x), PICTURES.permute(0, 2, 3, 1).double(), LABELS[:9])


def test_a_circuit_with_no_image_shape_takes_whatever_fits(tmp_path):
    aeshield.save(
        Defense(front=QAE(n_qubits=8, n_layers=1), classifier=VQC(n_qubits=8, n_layers=1, n_classes=3)), tmp_path / "a"
    )
    aeshield.save(VQC(image_shape=(1, 16, 16), n_layers=1, n_classes=3), tmp_path / "b")
    assert aeshield.load(tmp_path / "a")(PICTURES).logits.shape == (9, 3)
    with pytest.raises(ValueError, match="takes images of shape"):
        aeshield.load(tmp_path / "b")(PICTURES)


@pytest.fixture(scope="module")
def from_one():
    """An estimator whose classes are 1, 2 and 3, with its labels."""
    from sklearn.linear_model import LogisticRegression

    labels = FEATURES[:, :3].argmax(1).numpy() + 1
    return LogisticRegression(C=1000).fit(FRAME, labels), labels


@pytest.mark.parametrize("wrap", [lambda model, _: model, aeshield.adapt, partial(calibrate, coverage=1)])
def test_an_estimator_keeps_its_classes_and_columns_when_it_is_wrapped(from_one, wrap):
    estimator, labels = from_one
    model = wrap(estimator, FRAME)
    assert evaluate(model, FRAME, labels, 0)[0].accuracy == 1
    assert evaluate(model, FRAME, pd.get_dummies(labels)[[3, 1, 2]].set_axis(FRAME.index), 0)[0].accuracy == 1
    with pytest.raises(ValueError, match="same order"):
        evaluate(model, FRAME[FRAME.columns[::-1]], labels, 0)


def test_numbers_that_are_both_indices_and_names_are_refused_unless_the_labels_tell(from_one):
    estimator, labels = from_one
    with pytest.raises(ValueError, match=r"labels \[1, 2\] may be class indices, or"):
        evaluate(estimator, FRAME[labels < 3], labels[labels < 3], 0)
    twos = np.full(len(labels), 2)
    assert admit(estimator, FRAME, labels).targets(twos).unique().tolist() == [1]
    assert admit(estimator, FRAME, labels - 1).targets(twos).unique().tolist() == [2]
    assert evaluate(estimator, FRAME[labels > 1], labels[labels > 1], 0, source=estimator)[0].accuracy == 1


def test_fit_refuses_other_columns_and_a_task_that_it_would_have_to_guess():
    with pytest.raises(ValueError, match="must be the training frame's"):
        fit(copy.deepcopy(PLAIN), FRAME, LABELS, epochs=1, validation=(FRAME[FRAME.columns[::-1]], LABELS))
    with pytest.raises(ValueError, match="inputs alone to train an autoencoder"):
        fit(nn.Linear(6, 6), DataLoader(TensorDataset(FEATURES, LABELS)), epochs=1)
    with pytest.raises(ValueError, match="pass its labels"):
        fit(nn.Linear(6, 1), FEATURES, epochs=1)


def test_budgets_over_channels_deviations_are_no_sweep():
    with pytest.raises(ValueError, match="each feature or channel"):
        evaluate(lambda x: x.mean((2, 3)), PICTURES, LABELS[:9], 8 / 255 / torch.tensor([0.311, 0.290, 0.289]))
