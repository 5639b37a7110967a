# Models that hold against the informed attacker, and the game. docs/robust.md has the results and the reasons.
threads: 1 # so that JOBS=2 fills two cores
studies:
  study1: {defenses: [none, dae_hidden, dae_hidden_reject]}
  study2: null
  across: null
  robust: {classifiers: [qae_hidden, robust_hidden_mlp]}
  quantum: {classifiers: [robust_hidden_vqc, vqc_tuned], informed: [strong]}
  game: # the attacker and the defender adapt to each other in turns
    classifiers: [mlp]
    defenses: [dae_hidden]
    game:
      rounds: 4
      n_images: 2000
      eps: 0.1
      attack: {kind: pgd, steps: 20}
      dae: {epochs: 3, batch_size: 256, lr: 0.001}
      code_classifier: {epochs: 5, batch_size: 200, lr: 0.001}
defenses:
  dae_hidden_reject: {like: reject, after: dae_hidden}
attacks:
  strong: {n_images: 2000, eps: [0.1, 0.3]}

classifiers:
  mlp32: null
  cnn: null
  vqc100: null
  qae_hidden:
    train: {epochs: 12, adversary: {steps: 3}}
    by_dataset:
      fashion_mnist: {train: {adversary: {eps: 0.11, give_up: 0.5}}}
  robust_hidden_mlp:
    kind: hidden
    encoder: {kind: conv_encoder, channels: [16, 32], hidden: 256, bottleneck: 32, contrast: 20}
    head: {kind: mlp, hidden: [100], init_std: 0.1}
    train:
      epochs: 16
      batch_size: 128
      lr: 0.003
      schedule: one_cycle
      weight_decay: 0.05
      adversary: {eps: 0.3, steps: 4, step_fraction: 0.6}
    by_dataset:
      fashion_mnist: {encoder: {contrast: 0}, train: {epochs: 15, adversary: {eps: 0.11, steps: 3}}}
  robust_hidden_vqc:
    kind: hidden
    encoder: {kind: conv_encoder, channels: [16, 32], hidden: 256, bottleneck: 32, contrast: 20}
    head: {kind: vqc, n_qubits: 6, n_layers: 20, logit_scale: 20}
    train:
      epochs: 16
      batch_size: 128
      lr: 0.003
      schedule: one_cycle
      weight_decay: 0.05
      adversary: {eps: 0.3, steps: 4, step_fraction: 0.6}
    by_dataset:
      fashion_mnist: {encoder: {contrast: 0}, train: {epochs: 15, adversary: {eps: 0.11, steps: 3}}}
  vqc_tuned:
    kind: vqc
    size: 16
    n_layers: 1200
    logit_scale: 70
    train: {epochs: 20, batch_size: 256, lr: 0.0012, schedule: one_cycle, jitter: 0.05}
    by_dataset:
      fashion_mnist: {size: 22, n_layers: 800, logit_scale: 120, train: {epochs: 40, lr: 0.002, jitter: 0.015}}
