# Every kind of stage on one small dataset, to see that the pipeline works. Its figures mean little.
min_steps: 0
datasets:
  mnist: {classes: [0, 1, 3, 6], size: 16, n_train: 4000, n_test: 500}
  fashion_mnist: null
sources: {fashion_mnist: null}
studies:
  study2: {blind: [fgsm, fgsm_unclipped], mixed: {attacks: [fgsm_unclipped]}}
  across: {classifiers: [cnn, vqc100], transfer: {sources: [cnn, vqc100]}}
classifiers:
  mlp: {train: {epochs: 10}}
  substitute: {train: {epochs: 10}}
  mlp32: null
  qae_hidden: {head: {n_qubits: 6, n_layers: 20}, by_dataset: null}
defenses:
  dae: {train: {epochs: 5}}
  ae: {train: {epochs: 5}}
  qae: {train: {epochs: 1, starts: 2}}
attacks:
  transfer: {n_images: 100}
  strong: {n_images: 20, eps: [0.1, 0.3]}
  strong_l2: {n_images: 20, eps: [0.5, 1.0]}
