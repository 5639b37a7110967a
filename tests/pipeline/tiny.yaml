# On top of the smoke preset: the sample of MNIST in tests/data, and the least work that still learns.
threads: 1
datasets:
  mnist: {size: 8, n_train: null, n_test: null}
classifiers:
  mlp: {train: {batch_size: 32}}
  vqc100: {n_layers: 6, train: {batch_size: 32, lr: 0.1}}
  qae_hidden: {encoder: {n_latent: 3}, head: {n_qubits: 4, n_layers: 6, logit_scale: 20}, train: {batch_size: 32, lr: 0.1}}
defenses:
  dae: {bottleneck: 8, hidden: [32], train: {epochs: 30, batch_size: 32, lr: 0.01}}
  ae: {bottleneck: 8, hidden: [32]}
  smooth: {kind: smoothed, sigma: 0.2, votes: 20, certifying_votes: 100, train: {epochs: 1}}
attacks:
  fgsm_fine: {eps: [0.1, 0.3]}
  strong: {n_images: 6}
  strong_l2: {n_images: 6, eps: [0.5]}
  on_a_device: {kind: apgd, steps: 3, n_images: 20, eps: [0.1]}
studies:
  study2: {defenses: [none, blur, cae, qae, qae_plus]}
  game:
    classifiers: [mlp]
    defenses: [dae_hidden]
    game: {rounds: 1, n_images: 50, eps: 0.1, attack: {kind: pgd, steps: 5}, dae: {epochs: 3}, code_classifier: {epochs: 5}}
  smoothing: {classifiers: [vqc100], defenses: [smooth], certify: [strong, strong_l2]}
  noise:
    classifiers: [vqc100]
    defenses: [qae_plus]
    noise: {attack: on_a_device, shots: [100], channels: {depolarizing: [0.1]}}
