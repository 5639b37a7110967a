# Both studies' headline figures over three seeds, without the experiments that they do not need.
seeds: [0, 1, 2]
studies:
  study2: {defenses: [none, cae, qae, qae_plus], blind: [fgsm], certify: null, mixed: null}
  robust: null
  across: null
classifiers: {mlp32: null, cnn: null, qae_hidden: null}
attacks:
  strong: {eps: [0.1]}
