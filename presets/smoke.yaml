# Every kind of stage on one small dataset, to see that the pipeline works. Its figures mean little.
min_steps: 0
datasets:
  mnist: {classes: [0, 1, 3, 6], size: 16, n_train: 4000, n_test: 500}
  fashion_mnist: null
networks:
  mlp: {train: {epochs: 10}}
  substitute: {train: {epochs: 10}}
  mlp32: null
study1:
  dae: {train: {epochs: 5}}
  ae: {train: {epochs: 5}}
study2:
  purifiers:
    qae: {train: {epochs: 1, starts: 2}}
  attacks: {pgd: null, pgd_unclipped: null}
  mixed: {attacks: [fgsm_unclipped]}
models:
  qae_hidden: {head: {n_qubits: 6, n_layers: 20}, by_dataset: null}
adaptive: {n_images: 20, eps: [0.1, 0.3]}
certificates: {n_images: 20, eps: [0.5, 1.0]}
transfer: {models: [cnn, vqc100], n_images: 100}
sources: {fashion_mnist: null}
