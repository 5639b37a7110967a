# The default run's headline figures over three seeds, without the experiments that they do not need.
seeds: [0, 1, 2]
networks: {mlp32: null, cnn: null}
study2:
  controls: {blur: null, bit_depth: null, qae_untrained: null}
  attacks: {pgd: null, pgd_unclipped: null}
  mixed: {attacks: [fgsm_unclipped]}
transfer: {models: []}
