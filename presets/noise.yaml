# What few shots and noisy gates do to quantum defenses. Six qubits keep the density matrices small.
min_steps: 0
threads: 1
datasets:
  mnist: {size: 8}
  fashion_mnist: null
studies:
  study1: null
  across: null
  study2:
    classifiers: [vqc20]
    defenses: [none, qae_plus]
    blind: [fgsm]
    certify: null
    mixed: null
    noise: &sweep
      attack: on_a_device
      shots: [30, 300, 3000]
      channels: {depolarizing: [0.003, 0.01, 0.03], amplitude_damping: [0.003, 0.01, 0.03], readout: [0.01, 0.03, 0.1]}
  robust: {defenses: [none], noise: *sweep}
classifiers:
  mlp: null
  substitute: null
  mlp32: null
  cnn: null
  vqc100: null
  vqc20: {kind: vqc, n_layers: 20, train: {epochs: 5, batch_size: 256, lr: 0.01}}
  qae_hidden: {encoder: {n_latent: 4}, head: {n_qubits: 6, n_layers: 20, logit_scale: 30}, train: {adversary: {eps: 0.05}}}
attacks:
  strong: {eps: [0.1]}
  on_a_device: {kind: apgd, steps: 20, n_images: 300, eps: [0.025, 0.05, 0.1]}
