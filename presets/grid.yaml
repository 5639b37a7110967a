# A study of your own, with neither paper: 4 classifiers × 4 defenses × 3 attackers × 3 seeds.
inherit: false
seeds: [0, 1, 2]
datasets:
  digits: {path: data/raw/mnist, classes: [0, 1, 3, 6], size: 8, n_train: 4000, n_test: 1000}
sources: {mnist: {}}

classifiers:
  cnn: {kind: cnn, channels: [8, 16], hidden: 32, train: {epochs: 8, batch_size: 64, lr: 0.003}}
  shallow_vqc: {kind: vqc, n_layers: 5, logit_scale: 15, train: {epochs: 8, batch_size: 64, lr: 0.02}}
  deep_vqc: {like: shallow_vqc, n_layers: 30}
  qcnn: {target: "qcnn:QCNN", train: {epochs: 8, batch_size: 64, lr: 0.03}} # a PennyLane circuit, in own/qcnn.py

defenses:
  dae: # it learns to undo FGSM's examples for each classifier
    kind: autoencoder
    hidden: [64]
    bottleneck: 24
    activation: relu
    examples: {eps: [0.1, 0.2]}
    train: {epochs: 15, batch_size: 128, lr: 0.005}
  qae: {kind: qae, n_layers: 8, train: {epochs: 8, batch_size: 64, lr: 0.03}}
  qae_reject: {kind: reject, after: qae, coverage: 0.95}

attacks:
  pgd: {kind: pgd, steps: 20, eps: [0.05, 0.1, 0.2]}
  strong: {kind: strong, n_images: 100, eps: [0.05, 0.1, 0.2]}

studies:
  grid:
    classifiers: [cnn, shallow_vqc, deep_vqc, qcnn]
    defenses: [none, dae, qae, qae_reject]
    blind: [pgd]
    transfer: {sources: [cnn, deep_vqc], attacks: [pgd]}
    informed: [strong]
