# What few shots and noisy gates do to quantum defenses. Six qubits keep the density matrices small.
min_steps: 0
threads: 1
datasets:
  mnist: {size: 8}
  fashion_mnist: null
networks:
  mlp: {train: {epochs: 2}}
  substitute: {train: {epochs: 2}}
  mlp32: null
  cnn: null
study1: # this preset does not look at study 1
  dae: {train: {epochs: 1}}
  ae: {train: {epochs: 1}}
  code_classifier: {train: {epochs: 2}}
  retrain: {epochs: 1}
study2:
  classifiers:
    vqc100: null
    vqc20: {kind: vqc, n_layers: 20, train: {epochs: 5, batch_size: 256, lr: 0.01}}
  purifiers: {cae: null}
  controls: {blur: null, bit_depth: null, qae_untrained: null}
  attacks: {fgsm_unclipped: null, pgd: null, pgd_unclipped: null}
  mixed: {attacks: []}
models:
  qae_hidden: {encoder: {n_latent: 4}, head: {n_qubits: 6, n_layers: 20, logit_scale: 30}, train: {adversary: {eps: 0.05}}}
defenses: {around: []}
adaptive: {eps: [0.1]}
transfer: {models: []}
noise:
  models: [vqc20, vqc20_qae_plus, qae_hidden]
  shots: [30, 300, 3000]
  channels: {depolarizing: [0.003, 0.01, 0.03], amplitude_damping: [0.003, 0.01, 0.03], readout: [0.01, 0.03, 0.1]}
  n_images: 300
  attack: {eps: [0.025, 0.05, 0.1]}
report: {defenses: [none, qae, qae_plus]}
