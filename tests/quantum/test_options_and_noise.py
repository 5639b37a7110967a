"""Encodings, entanglers, the head, shots, noise and export, against circuits written by hand in PennyLane."""

import itertools
import math

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from aeshield import PGD, QAE, VQC, Defense, Hidden, Noise, certify, evaluate, fit, load, save, to_qasm, to_qnode
from aeshield.core.runtime import set_backend
from aeshield.core.verdict import as_verdict
from aeshield.defenses.reject import Reject
from aeshield.quantum.density import states
from aeshield.quantum.noise import with_noise

NOISE = {"depolarizing": 0.05, "amplitude_damping": 0.1, "phase_damping": 0.07, "readout": 0.03}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    set_backend("numba")


def close(ours, theirs, atol=1e-5):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=atol, check_dtype=False)


def channels(noise, wires):
    kinds = {
        "depolarizing": qml.DepolarizingChannel,
        "amplitude_damping": qml.AmplitudeDamping,
        "phase_damping": qml.PhaseDamping,
    }
    for wire, (name, kind) in itertools.product(wires, kinds.items()):
        if name in noise:
            kind(noise[name], wire)


def misread(noise, wires):
    for wire in wires if "readout" in noise else ():
        qml.BitFlip(noise["readout"], wire)


def pennylane_vqc(model, images):
    options, n_qubits, wires = model.config, model.n_qubits, range(model.n_qubits)
    features, noise, gate = images.double(), options["noise"] or {}, getattr(qml, options["entangler"].upper())
    pairs = {"line": list(itertools.pairwise(wires)), "all_pairs": list(itertools.combinations(wires, 2)), "none": []}

    @qml.qnode(qml.device("default.mixed" if noise else "default.qubit", wires=wires))
    def circuit():
        if options["encoding"] == "amplitude":
            qml.AmplitudeEmbedding(features, wires, pad_with=0.0, normalize=True)
        elif options["encoding"] == "angle":
            qml.AngleEmbedding(math.pi * features, wires, rotation="Y")
        for layer, weights in enumerate(model.weights.double()):
            if options["encoding"] == "reuploading":
                for feature, scale in enumerate(model.uploads.scale[layer]):
                    qml.RY(scale * features[:, feature], feature % n_qubits)
                qml.AngleEmbedding(model.uploads.bias[layer].double(), wires, rotation="Y")
            if options["topology"] == "ring":
                ranges = [layer % (n_qubits - 1) + 1] if n_qubits > 1 else None
                qml.StronglyEntanglingLayers(weights[None], wires, ranges=ranges, imprimitive=gate)
            else:
                for wire in wires:
                    qml.Rot(*weights[wire], wire)
                for pair in pairs[options["topology"]]:
                    gate(pair)
            channels(noise, wires)
        misread(noise, wires)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    means = torch.stack(circuit(), 1)
    return means if model.head is None else model.head(means.float())


def check(model, images, reference):
    """Compare values and all gradients, and then the frozen model's, which has paths of its own."""
    leaves = [images.requires_grad_(), *model.parameters()]

    def answers(outputs):
        outputs = (
            torch.cat([part.reshape(len(images), -1) for part in outputs], 1) if type(outputs) is tuple else outputs
        )
        direction = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)) / math.sqrt(outputs.numel())
        return outputs, *torch.autograd.grad(
            (outputs * direction).sum(), [leaf for leaf in leaves if leaf.requires_grad]
        )

    expected = answers(reference(model, images))
    close(answers(model(images)), expected)
    with torch.inference_mode():
        model(images)
    close(answers(model.requires_grad_(False)(images)), expected[:2])


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.data())
def test_generated_vqcs_match_pennylane_in_values_and_gradients(data):
    torch.manual_seed(0)
    strengths = st.fixed_dictionaries({}, optional=dict.fromkeys(NOISE, st.floats(0.01, 0.9)))
    noise = data.draw(st.none() | strengths)
    n_qubits = data.draw(st.integers(1, 4 if noise else 9))
    encoding = data.draw(st.sampled_from(["reuploading", "angle", "amplitude"]))
    width = data.draw(st.integers(1, {"amplitude": 2**n_qubits, "angle": n_qubits, "reuploading": 12}[encoding]))
    model = VQC(
        n_qubits=n_qubits,
        n_layers=data.draw(st.integers(1, 3)),
        n_classes=n_qubits,
        image_shape=(1, 1, width),
        encoding=encoding,
        entangler=data.draw(st.sampled_from(["cz", "cnot"])),
        topology=data.draw(st.sampled_from(["ring", "line", "all_pairs", "none"])),
        linear_head=data.draw(st.booleans()),
        noise=noise,
    )
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 2
    set_backend(data.draw(st.sampled_from(["numba", "numba", "numba", "pennylane"])))
    check(model, 0.5 + torch.rand(data.draw(st.sampled_from([2, 37])), width), pennylane_vqc)


def test_uploads_over_several_threads_give_each_image_its_own_angles():
    model, images = VQC(n_qubits=8, n_layers=20, n_classes=3, encoding="reuploading"), torch.rand(70, 8)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            logits = model(images.requires_grad_())
            results.append((logits, *torch.autograd.grad(logits.square().sum(), [images, *model.parameters()])))
    finally:
        torch.set_num_threads(before)
    close(*results)
    close(model(images[69:]), logits[69:], 1e-6)


@pytest.mark.parametrize("encoding", ["amplitude", "reuploading"])
def test_noisy_circuit_in_chunks(encoding, monkeypatch):
    monkeypatch.setattr("aeshield.quantum.chunks._BYTES_A_CHUNK", 1000)
    model = VQC(n_qubits=3, n_layers=4, n_classes=3, encoding=encoding, noise=NOISE)
    check(model, torch.rand(4, math.prod(model.image_shape)), pennylane_vqc)


def test_frozen_noisy_vqc_evolves_its_observables_once_and_can_be_certified(monkeypatch):
    model = VQC(n_qubits=4, n_layers=2, n_classes=3, noise=NOISE, linear_head=True).requires_grad_(False)
    model.head.bias *= 0.05
    images = torch.rand(9, 16)
    logits, forms = model(images), model.quadratic_forms()
    close(
        torch.einsum("bi,cij,bj->bc", images.double(), forms, images.double()) / images.square().sum(1)[:, None], logits
    )
    witnesses = certify(model, images, logits.argmax(1)).witness
    monkeypatch.delattr(states, "_evolve")
    assert (model(witnesses).argmax(1) != logits.argmax(1)).all()


@pytest.mark.parametrize("noise", [NOISE, {"readout": 0.1}])
def test_noisy_qae(noise):
    def reference(model, images):
        def layer(weights):
            qml.StronglyEntanglingLayers(weights[None].double(), range(3), ranges=[1])

        @qml.qnode(qml.device("default.mixed", wires=5))
        def circuit(decode):
            qml.AmplitudeEmbedding(images.double(), range(3), pad_with=0.0, normalize=True)
            for weights in model.weights:
                layer(weights)
                channels(noise, range(3))
            if not decode:
                qml.Hadamard(4), qml.CSWAP([4, 2, 3]), qml.Hadamard(4), misread(noise, [4])
                return qml.density_matrix([4])
            qml.SWAP([2, 3])
            for weights in model.weights.flip(0):
                qml.adjoint(layer)(weights)
                channels(noise, range(3))
            misread(noise, range(3))
            return qml.density_matrix(range(3))

        decoded, ancilla = (circuit(decode).diagonal(dim1=1, dim2=2).real for decode in (True, False))
        return decoded[:, :7].sqrt(), ancilla[:, 0] - ancilla[:, 1]

    check(QAE(n_qubits=3, n_layers=2, noise=noise), torch.rand(3, 7), reference)


@pytest.mark.parametrize("noise", [None, NOISE])
def test_shots_are_binomial_and_keep_the_exact_gradient(noise):
    vqc, qae = VQC(n_qubits=3, n_layers=2, n_classes=2, noise=noise), QAE(n_qubits=3, n_layers=1, noise=noise)
    images = torch.rand(1, 8).repeat(4000, 1).requires_grad_()
    for model, read, chance in [
        (vqc, lambda logits: logits, lambda mean: (1 + mean) / 2),
        (qae, lambda outputs: outputs[1], lambda fidelity: (1 + fidelity) / 2),
        (qae, lambda outputs: outputs[0], torch.square),
    ]:
        exact, sampled = read(model(images)), read(with_noise(model, shots=20, noise=noise)(images))
        counts, chances = 20 * chance(sampled), chance(exact[0])
        close(counts, counts.round(), 1e-4)
        close(counts.mean(0), 20 * chances, 0.15)
        torch.testing.assert_close(counts.var(0), 20 * chances * (1 - chances), rtol=0.15, atol=0.02)
        close(*(torch.autograd.grad(outputs.sum(), images) for outputs in (sampled, exact)))


def test_shots_follow_the_seed_and_keep_nan_in_its_row():
    model, images = VQC(n_qubits=3, n_layers=2, n_classes=2, shots=10**6), torch.rand(3, 8)
    images[1, 0] = math.nan
    first, other, again = (torch.manual_seed(seed) and model(images) for seed in (0, 1, 0))
    assert first.isnan().any(1).tolist() == [False, True, False]
    assert torch.equal(first[::2], again[::2])
    assert not torch.equal(first[::2], other[::2])
    assert model(images[:0]).shape == with_noise(model, shots=5, noise=NOISE)(images[:0]).shape == (0, 2)


def test_sampled_model_is_attacked_as_well_as_the_exact_one():
    model, images = VQC(n_qubits=4, n_layers=3, n_classes=2), torch.rand(200, 16)
    labels = model(images).argmax(1)
    exact, sampled = (
        evaluate(each, images, labels, eps=[0.1], attack=PGD(steps=5), draws=2)[0].accuracy
        for each in (model, with_noise(model, shots=4000))
    )
    assert exact < 0.7
    assert sampled == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize("composition", ["reject", "hidden"])
def test_with_noise_reaches_every_circuit_and_survives_saving(composition, tmp_path):
    if composition == "reject":
        parts = dict(front=QAE(n_qubits=4, n_layers=1), classifier=VQC(n_qubits=4, n_layers=2, n_classes=3))
        model = Reject(defense=Defense(**parts), threshold=0.5)
    else:
        encoder, head = {"kind": "autoencoder", "bottleneck": 4}, {"kind": "vqc", "n_layers": 2, "encoding": "angle"}
        model = Hidden(image_shape=(1, 4, 4), n_classes=3, encoder=encoder, head=head)
    images = torch.rand(5, 1, 4, 4)
    clean, noisy = model(images), with_noise(model, shots=50, noise=Noise(**NOISE))
    save(noisy, tmp_path / "noisy")
    loaded = load(tmp_path / "noisy")
    circuits = [part.config for part in loaded.modules() if isinstance(part, VQC | QAE)]
    assert {(config["shots"], config["noise"] == NOISE) for config in circuits} == {(50, True)}
    close(*(torch.manual_seed(1) and each(images) for each in (loaded, noisy)))
    close(model(images), clean, 0)
    close(with_noise(loaded)(images), clean)


def test_lipschitz_penalty_shrinks_the_encoding():
    images, labels, scales = torch.rand(32, 2), torch.randint(2, (32,)), []
    for weight in (1e-9, 1.0):
        torch.manual_seed(0)
        model = VQC(n_qubits=2, n_layers=3, n_classes=2, encoding="reuploading")
        close(model.lipschitz_penalty(images), torch.tensor(6 * math.pi**2 / 4))
        fit(model, images, labels, epochs=20, lr=0.1, penalties={"lipschitz": weight})
        scales.append(model.uploads.scale.norm())
    assert scales[1] < 0.6 * scales[0]


EXPORTED = {
    "words": lambda: VQC(image_shape=(1, 1, 3), n_qubits=2, n_layers=2, n_classes=4, logit_scale=3),
    "head": lambda: VQC(n_qubits=3, n_layers=2, n_classes=2, encoding="reuploading", entangler="cz", linear_head=True),
    "qae": lambda: QAE(n_qubits=3, n_layers=2, n_trash=2, topology="line", output="probabilities"),
}


@pytest.mark.parametrize("kind", EXPORTED)
@pytest.mark.parametrize(("device", "noise"), [("lightning.qubit", None), (None, NOISE)])
def test_qnode_gives_the_models_outputs(kind, device, noise):
    model = with_noise(EXPORTED[kind](), noise=noise).requires_grad_(False)
    images, node = torch.rand(2, *model.image_shape), to_qnode(model, device)
    expected = model(images)
    expected = [expected[0].flatten(1), expected[1]] if kind == "qae" else list(expected.T)
    close(list(node(images)), expected)
    close(list(node(images[1])), [outputs[1] for outputs in expected])
    assert to_qnode(with_noise(model, shots=7)).shots.total_shots == 7


@pytest.mark.parametrize("kind", EXPORTED)
def test_qiskit_loads_the_qasm_and_agrees(kind):
    qiskit = pytest.importorskip("qiskit")
    model = EXPORTED[kind]().requires_grad_(False)
    image = torch.randn(model.image_shape)
    circuit = qiskit.qasm2.loads(to_qasm(model, image), strict=True).remove_final_measurements(inplace=False)
    state = qiskit.quantum_info.Statevector(circuit)
    chances = torch.from_numpy(state.probabilities(list(range(model.n_qubits))[::-1]))
    if kind == "qae":
        fidelity = torch.tensor([np.subtract(*state.probabilities([circuit.num_qubits - 1]))])
        close((chances.view(1, *image.shape), fidelity), model(image[None]))
    else:
        close(chances, model.final_state(image[None])[0].square().sum(0))


def small(**options):
    return VQC(**{"n_qubits": 3, "n_layers": 1, "n_classes": 2} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(noise={"depolarising": 0.1}), "depolarising"),
        (lambda: small(noise={"readout": 1.5}), "readout"),
        (lambda: with_noise(small(), shots=0), "shots"),
        (lambda: small(n_qubits=11, noise=NOISE), "at most 10 qubits"),
        (lambda: small(encoding="angle", image_shape=(1, 2, 2)), "a qubit for each of the 4"),
        (lambda: small(encoding="angle")(torch.rand(2, 2)), "takes 3 features"),
        (lambda: small(topology="line", ranges=1), "ranges"),
        (lambda: small(encoding="angle").lipschitz_penalty(None), "trainable encoding"),
        (lambda: small(noise=NOISE).final_state(torch.rand(1, 8)), "no final state"),
        (lambda: certify(small(shots=9), torch.rand(1, 8), torch.zeros(1).long()), "shots=9"),
        (lambda: certify(small(encoding="angle"), torch.rand(1, 3), torch.zeros(1).long()), "amplitude encoding"),
        (lambda: with_noise(torch.nn.Linear(2, 2), shots=5), "has none"),
        (lambda: to_qasm(small(), torch.rand(2, 8)), "one image"),
    ],
)
def test_what_is_not_valid_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "build",
    [
        lambda: small(encoding="reuploading", image_shape=(1, 1, 8), linear_head=True),
        lambda: small(encoding="reuploading", image_shape=(1, 1, 8), noise=NOISE),
        lambda: small(noise=NOISE),
        lambda: Defense(front=QAE(n_qubits=3, n_layers=2, noise=NOISE), classifier=small()),
    ],
)
def test_rows_are_independent_in_any_precision_and_batch(build):
    def run(images):
        return as_verdict(model(images)).logits

    model, images = build(), torch.rand(17, 8)
    expected = run(images)
    close(run(images[16:]), expected[16:], 1e-6)
    with torch.autocast("cpu"):
        close(run(images), expected, 0)
    assert run(images[:0]).shape == (0, 2)
    images[3, 0] = math.nan
    assert run(images).isnan().any(1).nonzero().tolist() == [[3]]
    model.double()
    close(run(images[:2]), expected[:2], 1e-6)
    assert torch.autograd.gradcheck(run, images[:1].double().requires_grad_(), fast_mode=True)


def test_shots_on_a_noisy_circuit_take_no_density_matrix_backwards(monkeypatch):
    exact, images = VQC(n_qubits=3, n_layers=2, n_classes=2, noise=NOISE), torch.rand(1, 8, requires_grad=True)
    expected = torch.autograd.grad(exact(images).sum(), images)
    monkeypatch.delattr(states._Entangle, "backward")
    logits = with_noise(exact, shots=4, noise=NOISE).requires_grad_(False)(images)
    close(torch.autograd.grad(logits.sum(), images), expected)
    close(2 * logits, (2 * logits).round())
