# On top of the smoke preset: the sample of MNIST in tests/data, and the least work that still learns.
threads: 1
datasets:
  mnist: {size: 8, n_train: null, n_test: null}
networks:
  mlp: {train: {batch_size: 32}}
study1:
  attacks: {fgsm: {eps: [0.1, 0.3]}}
  dae: {bottleneck: 8, hidden: [32], train: {epochs: 30, batch_size: 32, lr: 0.01}}
  ae: {bottleneck: 8, hidden: [32]}
  sweep: {bottlenecks: [4]}
study2:
  classifiers: {vqc100: {n_layers: 6, train: {batch_size: 32, lr: 0.1}}}
  controls: {bit_depth: null, qae_untrained: null}
adaptive: {n_images: 6}
certificates: {n_images: 6, eps: [0.5]}
models:
  qae_hidden: {encoder: {n_latent: 3}, head: {n_qubits: 4, n_layers: 6, logit_scale: 20}, train: {batch_size: 32, lr: 0.1}}
game: {datasets: [mnist], rounds: 1, n_images: 50, attack: {steps: 5}}
noise: {models: [vqc100_qae_plus], shots: [100], channels: {depolarizing: [0.1]}, n_images: 20, attack: {steps: 3, eps: [0.1]}}
