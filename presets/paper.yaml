# Both studies at their published settings.
studies:
  study2:
    classifiers: [vqc100, vqc200, vqc300]
    defenses: [none, cae, qae, qae_plus]
    blind: [fgsm_unclipped, pgd_unclipped]
  sweep: # study 1's other sizes of the bottleneck; 47 is dae_hidden itself
    datasets: [mnist]
    classifiers: [mlp]
    defenses: [none, dae_hidden_k16, dae_hidden_k32, dae_hidden, dae_hidden_k64, dae_hidden_k80, dae_hidden_k94, dae_hidden_k157]
    blind: [fgsm_fine]
    transfer: {sources: [substitute], attacks: [fgsm_fine]}
    informed: [strong]
    retained: true
    summary: []
  robust: null
  across: null
classifiers:
  mlp: {train: {epochs: 100}}
  substitute: {train: {epochs: 100}}
  vqc100: {train: {epochs: 20}}
  vqc200: {like: vqc100, n_layers: 200}
  vqc300: {like: vqc100, n_layers: 300}
  mlp32: null
  cnn: null
  qae_hidden: null
defenses:
  dae: {train: {epochs: 150}}
  dae_hidden: {on_codes: {train: {epochs: 100}}}
  dae_hidden_k16: {like: dae_hidden, bottleneck: 16}
  dae_hidden_k32: {like: dae_hidden, bottleneck: 32}
  dae_hidden_k64: {like: dae_hidden, bottleneck: 64}
  dae_hidden_k80: {like: dae_hidden, bottleneck: 80}
  dae_hidden_k94: {like: dae_hidden, bottleneck: 94}
  dae_hidden_k157: {like: dae_hidden, bottleneck: 157}
  ae: {train: {epochs: 150}, on_codes: {train: {epochs: 100}}}
  pca: {on_codes: {train: {epochs: 100}}}
  retrain: {train: {epochs: 100}}
  cae: {train: {epochs: 10}}
  qae: {train: {epochs: 10}}
attacks:
  strong: {n_images: 500}
