"""What is proved, against exhaustion of small boxes and against closed forms."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import aeshield
from aeshield import CNN, MLP, VQC, Defense, Hidden, Normalize, SparseCNN, Thresholds, certify
from aeshield.certificates.boundary import LinearFront
from aeshield.certificates.certificate import three_counts
from aeshield.certificates.intervals import Bounded, check_network, interval_leads
from aeshield.certificates.reading import read_model
from aeshield.certificates.semidefinite import Lead
from aeshield.certificates.steps import Box
from aeshield.core.verdict import as_verdict, judge
from aeshield.defenses.autoencoder import Autoencoder
from aeshield.defenses.bit_depth import BitDepth
from aeshield.defenses.blur import Blur
from aeshield.defenses.cae import CAE
from aeshield.defenses.reject import Reject

SHAPE = (1, 2, 2)
SIZES = dict(image_shape=SHAPE, n_classes=3)
GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 7)] * 4).view(-1, *SHAPE)
SEEDED = settings(max_examples=4, deadline=None, derandomize=True, database=None)


class Residual(nn.Module):
    """A network as users write one."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)
        self.last = nn.Linear(8, 3)
        self.norm.running_mean.normal_()

    def forward(self, x):
        x = functional.relu(self.first((x - 0.5) / 0.2))
        inner = self.norm(self.second(x))
        inner += x
        pooled = torch.cat([functional.max_pool2d(inner.relu_(), 2), inner.mean((2, 3), keepdim=True)], 1)
        return self.last(functional.dropout(pooled.view(x.size(0), -1), 0.5, self.training))


def around(*layers, width=6):
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 6), *layers, nn.Linear(width, 6), nn.ReLU(), nn.Linear(6, 3))


def vqc(**options):
    return VQC(n_layers=3, logit_scale=5, **SIZES | options)


ACTIVATIONS = [nn.LeakyReLU, nn.Sigmoid, nn.Tanh, nn.Hardtanh, nn.ReLU6, nn.ELU, nn.Softplus, nn.GELU, nn.SiLU]
NETWORKS = {
    "mlp": lambda: MLP(hidden=[8, 8], init_std=1, **SIZES),
    "cnn": lambda: CNN(channels=[3], hidden=5, **SIZES),
    "sparse": lambda: Hidden(
        encoder=dict(kind="thresholds", at=[0.3, 0.6]),
        head=dict(kind="sparse_cnn", convolutions=[[4, 2, 1]], hidden=[6]),
        **SIZES,
    ),
    "residual": Residual,
    "denoised": lambda: Defense(front=Autoencoder(image_shape=SHAPE, hidden=[5], bottleneck=3), classifier=around()),
    "cae": lambda: Defense(front=CAE(image_shape=SHAPE, bottleneck=3, channels=(2, 2)), classifier=around()),
    "pooled": lambda: around(nn.Unflatten(1, (1, 6)), nn.MaxPool1d(3, 2, 1), nn.Flatten(), width=3),
    "resized": lambda: nn.Sequential(
        nn.Upsample(5, mode="bicubic"), nn.ConstantPad2d(1, 0.5), nn.AvgPool2d(3), around()
    ),
    **{kind.__name__: lambda kind=kind: around(kind()) for kind in ACTIVATIONS},
}
CIRCUITS = {
    "bare": vqc,
    "headed": lambda: vqc(linear_head=True),
    "followed": lambda: nn.Sequential(vqc(), nn.Linear(3, 4), nn.Linear(4, 1)),
    "normalised": lambda: Defense(front=Normalize(image_shape=SHAPE, mean=0.2, std=0.3), classifier=vqc()),
    "blurred": lambda: Defense(front=Blur(image_shape=SHAPE), classifier=vqc()),
    "rounded": lambda: Defense(front=BitDepth(image_shape=SHAPE, bits=2), classifier=vqc()),
    "subspace": lambda: Hidden(encoder=dict(kind="subspace", n_latent=1), head=dict(kind="vqc", n_layers=3), **SIZES),
    "hybrid": lambda: Hidden(
        encoder=dict(kind="conv_encoder", channels=[2], hidden=4, bottleneck=4, contrast=8),
        head=dict(kind="vqc", n_layers=3),
        **SIZES,
    ),
    "rejecting": lambda: Reject(defense=vqc(), threshold=1.4),
}
ENDINGS = {
    "softmax": lambda: nn.Sequential(around(), nn.Softmax(1)),
    "log_softmax": lambda: nn.Sequential(around(), nn.LogSoftmax(1)),
    "one logit": lambda: nn.Sequential(around(), nn.Linear(3, 1)),
    "one probability": lambda: nn.Sequential(around(), nn.Linear(3, 1), nn.Sigmoid()),
    "rejecting network": lambda: Reject(defense=NETWORKS["mlp"](), threshold=1.5),
}


def problem(make, seed):
    torch.manual_seed(seed)
    model, images = make().eval(), (1.4 * torch.rand(8, *SHAPE) - 0.2).clamp(0, 1)
    for weight in () if make in CIRCUITS.values() else model.parameters():
        nn.init.normal_(weight, std=0.9)
    adapted = aeshield.adapt(model, images)
    return model, adapted, images, judge(adapted, images).predictions


def everywhere(model, image, eps):
    """Ask the model on a grid over an image's box, corners and all."""
    return judge(model, torch.lerp((image - eps).clamp(0, 1), (image + eps).clamp(0, 1), GRID), batch_size=len(GRID))


@pytest.mark.parametrize("name", NETWORKS)
@SEEDED
@given(seed=st.integers(0, 1000), eps=st.sampled_from([0.01, 0.1, 0.4]))
@torch.no_grad()
def test_no_point_of_a_box_is_under_a_networks_bounds(name, seed, eps):
    model, _, images, labels = problem(NETWORKS[name], seed)
    logits = torch.stack([everywhere(model, image, eps).logits for image in images])
    least = (logits[range(8), :, labels][..., None] - logits).amin(1)
    network = read_model(model, images).network
    box = Box.between((images - eps).clamp(0, 1).double(), (images + eps).clamp(0, 1).double())
    refined = Bounded.of(network, box, refining=True)
    tilts = {index: torch.rand(8, 3, *node.shape) for index, node in enumerate(network.nodes)}
    for leads in (interval_leads(network, box, labels), refined.leads(labels), refined.leads(labels, tilts=tilts)):
        assert (leads <= least + 1e-9).all()
    point = Box(images.double(), torch.zeros_like(images).double())
    clean = as_verdict(model(images)).logits.double()
    found = Bounded.of(network, point, rounding=False).leads(labels)
    torch.testing.assert_close(found, clean.gather(1, labels[:, None]) - clean, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [*CIRCUITS, *ENDINGS, "residual", "sparse"])
def test_no_point_of_a_proved_box_is_broken_even_if_no_attack_screens_it(name, monkeypatch):
    monkeypatch.setattr("aeshield.certificates.prover.Prover._survive", lambda _, rows, size: rows >= 0)
    sizes, counts = [0.2, 0.01, 0.07], torch.zeros(2)
    for seed in range(3):
        model, adapted, images, labels = problem((NETWORKS | CIRCUITS | ENDINGS)[name], seed)
        for eps, proved in zip(sizes, certify(model, images, labels, sizes, radii=False).proved, strict=True):
            verdicts = [everywhere(adapted, image, eps) for image in images]
            holds = torch.stack(
                [(v.accepted & (v.predictions == y)).all() for v, y in zip(verdicts, labels, strict=True)]
            )
            assert not (proved & ~holds).any()
            counts += torch.stack([proved.sum(), holds.sum()])
    assert counts[0] >= (0.95 if name in CIRCUITS and name != "hybrid" else 0.6) * counts[1] > 0


@pytest.mark.parametrize("width", [None, 3, 300])
@SEEDED
@given(seed=st.integers(0, 1000))
def test_the_semidefinite_bound_lies_just_under_the_least_of_all_corners(width, seed):
    """A concave lead is least at a corner. Nesterov's theorem keeps the relaxation within π / 2 of its fall."""
    torch.manual_seed(seed)
    size = 300 if width == 300 else 10
    factor, centre, radius = (torch.rand(*shape).double() for shape in [(width or size,) * 2, (1, size), (1, size)])
    form, radius[:, 10:] = -(factor - 0.5) @ (factor - 0.5).T, 0
    front = width and LinearFront(*torch.linalg.qr(torch.randn(size, width).double()), torch.randn(width).double())
    signs = functional.pad(torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 10), (0, size - 10))
    inputs = (front or torch.clone)(torch.cat([centre, centre + radius * signs]))
    leads = ((inputs @ form) * inputs).sum(1)
    floors = leads.min() + (leads[0] - leads.min()) * torch.tensor([1e-6, -0.6]).double()
    assert Lead(form, front).stays_above(floors, Box(centre.repeat(2, 1), radius.repeat(2, 1))).tolist() == [
        False,
        True,
    ]


def test_a_convex_lead_is_not_judged_by_its_corners():
    box = Box(torch.tensor([[0.1, 0.1]] * 2).double(), torch.tensor([[1, 0.05]] * 2).double())
    assert Lead(torch.eye(2).double(), None).stays_above(torch.tensor([0.0026, 0.0024]), box).tolist() == [False, True]


def test_a_linear_model_is_proved_up_to_its_exact_distance():
    torch.manual_seed(0)
    model, image = nn.Linear(20, 2), torch.rand(1, 20)
    lead = model(image).detach().diff()[0, 0]
    distance = float(lead.abs() / model.weight.detach().diff(dim=0).abs().sum())
    found = certify(model, image, [int(lead > 0)], [0.999 * distance, 1.001 * distance], bounds=(-math.inf, math.inf))
    assert (found.proved.tolist(), found.method, found.l2, found.witness) == ([[True], [False]], "linear", None, None)


def test_lines_prove_what_intervals_cannot():
    """Class 0 leads by 0.1 + relu(x) − relu(x), where intervals see two unrelated values."""
    model = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 2))
    weights = [[[1.0], [1]], [0.0, 0], [[1.0, 0], [0, 1]], [0.1, 0]]
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, weights), strict=True)))
    assert certify(model, torch.tensor([[0.5]]), [0], 0.4).proved.item()


def slanted():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1, 0], [0, 0.63]])
    return layer


def turned():
    circuit = VQC(n_qubits=1, n_layers=1, n_classes=2)
    circuit.weights.data = torch.tensor([[[0, 0.4, 0]]])
    return circuit


@pytest.mark.parametrize("head", [slanted, turned])
def test_a_proof_allows_for_float32(head, monkeypatch):
    """In exact arithmetic the front end does nothing. In float32 it rounds each pixel to a multiple of 1/8."""
    monkeypatch.setattr("aeshield.certificates.prover.Prover._survive", lambda _, rows, size: rows >= 0)
    classifier, images = head(), torch.cartesian_prod(*[torch.arange(1, 9) / 8] * 2)
    labels = classifier(images).argmax(1)
    shifts = [Normalize(image_shape=(1, 1, 2), mean=mean, std=1) for mean in (-(2.0**20), 2.0**20)]
    model, corners = nn.Sequential(*shifts, classifier), torch.cartesian_prod(*[torch.tensor([-0.07, 0.07])] * 2)
    holds = torch.stack([model((images + corner).clamp(0, 1)).argmax(1) == labels for corner in corners]).all(0)
    assert (certify(classifier, images, labels, 0.07).proved[0] & ~holds).any()
    assert not (certify(model, images, labels, 0.07, radii=False).proved[0] & ~holds).any()


def test_a_box_that_holds_the_black_image_is_not_proved():
    _, _, images, _ = problem(vqc, 0)
    model = vqc()
    assert not certify(model, images / 20, model(images).argmax(1), 0.05).proved.any()


class Doing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.last = function, nn.Linear(4, 3)

    def forward(self, x):
        return self.last(self.function(x).flatten(1))


def through_a_view(x):
    x = x * 1
    x.view(-1, 4).relu_()
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.max() < 5 else -x, "`max`"),
        (lambda x: x if (x > 5)[:, 0, 0, 0].tolist()[0] else x * 1, "`tolist`"),
        (lambda x: x + torch.from_numpy(x.detach().numpy()).floor(), "`numpy`"),
        (lambda x: x * x, "`mul`"),
        (lambda x: torch.add(x, x, alpha=-3), "arguments"),
        (lambda x: ((x > 0.2) * (x > 0.4)).float(), "`mul`"),
        (lambda x: x.half().float(), "`half`"),
        (lambda x: x + 1e-3 * torch.randn(1), "random"),
        (lambda x: x - 1e-9 * x.mean(0, keepdim=True), "mixes the images"),
        (lambda x: x if len(x) < 8 else x.flip(3), "same steps on every batch|batch"),
        (through_a_view, "another view"),
        (lambda x: x + (x.requires_grad_(x.requires_grad).max() > 5), "`max`"),
        (lambda x: functional.elu_(x * 1, 1.0, 50.0), "arguments"),
        (lambda x: (x * 1).transpose_(2, 3), "in place"),
    ],
)
def test_what_cannot_be_known_is_refused(function, message):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match=message):
        certify(Doing(function), torch.rand(8, *SHAPE), [0] * 8, 0.01)


def with_a_moving_constant(x):
    level, bits = torch.zeros(1), []
    for _ in range(3):
        level += 0.3
        bits.append((x > level) * 1.0 + level)
    return bits[1]


@pytest.mark.parametrize(
    "function",
    [
        with_a_moving_constant,
        lambda x: x - torch.ones(1, dtype=torch.uint8),
        lambda x: torch.flatten(input=x * torch.tensor([True, False]), start_dim=1),
        lambda x: torch.cat(tensors=[x[..., :1], 1 - x[..., 1:]], axis=3),
        lambda x: functional.interpolate(x, size=82)[..., 40:42, 40:42],  # float64 reads other pixels
        lambda x: functional.interpolate(x, scale_factor=1.2, mode="bicubic"),  # whose backward is no transpose
    ],
)
def test_the_recorded_steps_are_the_models_forwards_and_backwards(function):
    torch.manual_seed(0)
    model, images = Doing(function).requires_grad_(False), torch.rand(8, *SHAPE)
    bounded = Bounded.of(read_model(model, images).network, Box(images.double(), 0 * images.double()), rounding=False)
    torch.testing.assert_close(bounded.boxes[-1].centre.float(), logits := model(images))
    torch.testing.assert_close(bounded.leads(torch.zeros(8).long()).float(), logits[:, :1] - logits)


def test_a_change_in_place_is_followed_from_part_to_part():
    kept = {}
    first, last = Doing(None), Doing(lambda x: kept["shifted"])
    first.forward = lambda x: kept.update(shifted=x - 0.4) or kept["shifted"]
    model, images = nn.Sequential(first, nn.ReLU(inplace=True), last), torch.zeros(2, *SHAPE)
    assert certify(model, images, model(images).argmax(1), 0.39).proved.all()


def test_a_function_is_proved_through_its_adapter():
    model, _, images, labels = problem(around, 0)
    found = certify(lambda rows: model(rows).softmax(1), images.double().numpy(), labels, 0.05).proved
    assert torch.equal(found, certify(model, images, labels, 0.05).proved)
    assert found.any()


def test_the_guard_is_sharp_also_where_the_worst_rounding_is_large():
    torch.manual_seed(0)
    deep, images = MLP(image_shape=(1, 1, 400), n_classes=3, hidden=[256] * 5, init_std=0.09), torch.rand(4, 400)
    with torch.no_grad():
        network, logits = read_model(deep, images).network, deep(images).double()
        check_network(network, images.double(), logits)
        for wrong in (1.01 * logits, math.nan * logits):
            with pytest.raises(ValueError, match="another function"):
                check_network(network, images.double(), wrong)


def test_budgets_keep_their_order_and_wrong_answers_are_never_proved():
    model, _, images, labels = problem(vqc, 0)
    labels[0] = (labels[0] + 1) % 3
    found = certify(model, images, labels, [0.3, 0, 0.02, 0.3])
    assert found.proved.shape == (4, 8)
    assert found.proved[1].tolist() == found.correct.tolist() == [False] + [True] * 7
    assert found.proved[0].sum() == found.proved[3].sum() < found.proved[2].sum()
    assert certify(model, images[:0], labels[:0], [0.1]).proved.shape == (1, 0)
    with pytest.raises(ValueError, match="eps must"):
        certify(model, images, labels, [-0.1])


def test_an_image_that_is_proved_and_broken_is_an_error():
    clean, attacked, proved = torch.tensor([[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]).bool()
    assert three_counts(clean, attacked, proved, eps=0.1) == dict(total=4, clean=3, attacked=2, proved=1)
    with pytest.raises(RuntimeError, match=r"\[2\] are both proved and broken"):
        three_counts(clean, attacked, proved.roll(2), eps=0.1)


def test_the_bounds_of_training_have_the_gradients_of_their_values():
    torch.manual_seed(0)
    model, images = SparseCNN(convolutions=[[2, 2, 1]], hidden=[3], **SIZES).double(), torch.rand(6, *SHAPE).double()
    weights = list(model.parameters())
    box, labels = Box(images, torch.full_like(images, 0.1)), torch.arange(6) % 3

    def leads(*_):
        return interval_leads(read_model(model, images).network, box, labels, rounding=False)

    assert torch.autograd.gradcheck(leads, weights, fast_mode=True, atol=1e-4)


def test_thresholds_give_bits_and_still_a_gradient():
    images = torch.tensor([0.1, 0.4, 0.5, 0.9]).view(1, *SHAPE).requires_grad_()
    bits = Thresholds(image_shape=SHAPE, at=[0.3, 0.5])(images)
    assert bits.flatten(2).tolist() == [[[0, 1, 1, 1], [0, 0, 0, 1]]]
    assert (torch.autograd.grad(bits.sum(), images)[0] > 0).all()
