# Models that are trained to be proved. docs/certificates.md has the results and the reasons.
inherit: false
seeds: [0]
threads: 1 # so that JOBS=2 fills two cores
datasets:
  mnist: {path: data/raw/mnist}
  fashion_mnist: {path: data/raw/fashion_mnist}
sources: {mnist: {}, fashion_mnist: {}}

studies:
  proved: {classifiers: [proved_cnn], informed: [strong]}
  small_budget: {datasets: [mnist], classifiers: [proved_cnn_tenth], informed: [strong_tenth]}
  one_bit: # the same bits, read by a circuit, a linear map and an MLP
    datasets: [mnist]
    classifiers: [proved_qae, proved_linear, proved_mlp]
    informed: [strong]

attacks:
  strong: {kind: strong, n_images: 2000, eps: [0.3], by_dataset: {fashion_mnist: {eps: [0.1]}}}
  strong_tenth: {kind: strong, shown_as: strong, n_images: 2000, eps: [0.1]}

# The lowest threshold lies above the budget, so that no attacker can light up a black pixel.
classifiers:
  proved_cnn:
    kind: hidden
    encoder: {kind: thresholds, at: [0.301, 0.4, 0.5, 0.6, 0.699]}
    head: {kind: sparse_cnn, convolutions: [[16, 5, 1], [32, 4, 2]], hidden: [256]}
    train:
      epochs: 26
      batch_size: 128
      lr: 0.02
      beta2: 0.98
      schedule: one_cycle
      jitter: 0.025
      resampling: nearest
      adversary: {eps: 0.3, proof_weight: 1, ramp: 0.3, give_up: 0.3}
    by_dataset:
      fashion_mnist:
        encoder: {at: [0.101, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85]}
        head: {convolutions: [[32, 4, 2], [64, 4, 2]]}
        train: {epochs: 14, jitter: 0, adversary: {eps: 0.1}}
  proved_cnn_tenth:
    like: proved_cnn
    encoder: {at: [0.101, 0.3, 0.5, 0.7]}
    train: {epochs: 16, jitter: 0.04, adversary: {eps: 0.1}}
  proved_mlp:
    like: proved_cnn
    encoder: {at: [0.4]}
    head: {convolutions: [], hidden: [512]}
    train: {epochs: 12, jitter: 0}
  proved_linear: {like: proved_mlp, head: {hidden: []}}
  proved_qae: # no classical network: bits, a post-selected quantum encoder, and a VQC
    kind: hidden
    encoder: {kind: thresholds, at: [0.4]}
    head:
      kind: hidden
      encoder: {kind: subspace, n_latent: 6}
      head: {kind: vqc, n_qubits: 10, n_layers: 1000, logit_scale: 60}
    train:
      epochs: 38
      batch_size: 512
      lr: 0.007
      schedule: one_cycle
      adversary: {eps: 0.3, steps: 3, step_fraction: 1.3, give_up: 0.5}
      penalties: {fidelity: 0.13}
