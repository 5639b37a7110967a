# Both studies at their published settings.
networks:
  mlp: {train: {epochs: 100}}
  substitute: {train: {epochs: 100}}
  mlp32: null
  cnn: null
study1:
  dae: {train: {epochs: 150}}
  ae: {train: {epochs: 150}}
  code_classifier: {train: {epochs: 100}}
  retrain: {epochs: 100}
  sweep: {bottlenecks: [16, 32, 64, 80, 94, 157]} # 47 is dae_hidden itself
study2:
  classifiers:
    vqc100: {train: {epochs: 20}}
    vqc200: {kind: vqc, size: power_of_two, n_layers: 200, train: {epochs: 20, batch_size: 256, lr: 0.005}}
    vqc300: {kind: vqc, size: power_of_two, n_layers: 300, train: {epochs: 20, batch_size: 256, lr: 0.005}}
  purifiers:
    cae: {train: {epochs: 10}}
    qae: {train: {epochs: 10}}
  controls: {blur: null, bit_depth: null, qae_untrained: null}
  attacks: {fgsm: null, pgd: null}
models: {qae_hidden: null}
defenses: {around: []}
adaptive: {n_images: 500}
transfer: {models: []}
report: {study2_attack: fgsm_unclipped}
