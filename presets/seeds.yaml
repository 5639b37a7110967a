# Both studies' headline figures over three seeds, without the experiments that they do not need.
seeds: [0, 1, 2]
networks: {mlp32: null, cnn: null}
study2:
  controls: {blur: null, bit_depth: null, qae_untrained: null}
  attacks: {fgsm_unclipped: null, pgd: null, pgd_unclipped: null}
  mixed: {attacks: []}
models: {qae_hidden: null}
defenses: {around: []}
adaptive: {eps: [0.1]}
certificates: {n_images: 10, eps: [1.0]}
transfer: {models: []}
