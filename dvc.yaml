# The pipeline. Settings are in params.yaml, and docs/architecture.md has the map.
# The files in data/checked tell a stage when the user's own code for its recipe has changed.
# A stage reruns only for what it lists, and tests/pipeline checks that it lists all the code that it imports.
stages:
  download:
    foreach: ${sources}
    do:
      cmd: python -m stages.download ${key}
      deps:
        - stages/download.py
        - stages/common
        - src/aeshield/core/runtime.py
        - src/aeshield/params
        - src/aeshield/datasets/download.py
      params: [datasets, "sources.${key}.sha256"]
      outs:
        - data/raw/${key}: {persist: true} # so that verified files, and files put there by hand, stay

  prepare:
    foreach: ${datasets}
    do:
      cmd: python -m stages.prepare ${key}
      deps:
        - stages/prepare.py
        - stages/common
        - src/aeshield/core
        - src/aeshield/params
        - src/aeshield/datasets
        - ${item.path}
      params: ["datasets.${key}", sources]
      outs: ["data/datasets/${key}.safetensors"]

  check:
    cmd: python -m stages.check
    deps: [params.yaml, own, stages/check.py, stages/common, src/aeshield, data/datasets]
    outs: [data/checked]

  # ---- Classifiers

  train_network:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${networks}
    cmd: python -m stages.train_classifier ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/train_classifier.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/classifiers
      - data/datasets/${item.dataset}.safetensors
      - data/checked/networks.${item.name}
    params: [threads, device, min_steps, "networks.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/${item.name}.json

  train_vqc:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${study2.classifiers}
    cmd: python -m stages.train_classifier ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/train_classifier.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study2.classifiers.${item.name}
    params: [threads, device, min_steps, backend, "study2.classifiers.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/${item.name}.json

  # ---- Study 1: training

  attack_training_set:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.attack_training_set ${item.dataset} ${item.seed}
    deps:
      - stages/attack_training_set.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
    params: [threads, device, study1.noise.labels]
    outs:
      - data/adversarial/${item.dataset}/${item.seed}/train/mlp.safetensors

  retrain:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.retrain ${item.dataset} ${item.seed}
    deps:
      - stages/retrain.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/classifiers
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/substitute.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/train/mlp.safetensors
    params: [threads, device, min_steps, study1.noise.eps, study1.retrain]
    outs:
      - data/models/${item.dataset}/${item.seed}/mlp_retrain.safetensors
      - data/models/${item.dataset}/${item.seed}/substitute_retrain.safetensors
      - data/history/${item.dataset}/${item.seed}/mlp_retrain.json
      - data/history/${item.dataset}/${item.seed}/substitute_retrain.json

  train_dae:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.train_dae ${item.dataset} ${item.seed}
    deps:
      - stages/train_dae.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/train/mlp.safetensors
    params: [threads, device, min_steps, study1.noise.eps, study1.dae]
    outs:
      - data/models/${item.dataset}/${item.seed}/dae.safetensors
      - data/history/${item.dataset}/${item.seed}/dae.json

  train_encoder:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: [ae, pca]
    cmd: python -m stages.train_autoencoder ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/train_autoencoder.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/defenses/pca.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study1.${item.name}
    params: [threads, device, min_steps, "study1.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/${item.name}.json

  train_dae_hidden:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.train_on_codes ${item.dataset} ${item.seed} dae dae_hidden
    deps:
      - stages/train_on_codes.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/classifiers/mlp.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/defenses/defense.py
      - src/aeshield/defenses/encoder.py
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/dae.safetensors
    params: [threads, device, min_steps, study1.code_classifier]
    outs:
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden.safetensors
      - data/history/${item.dataset}/${item.seed}/mlp_dae_hidden.json

  train_on_codes:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: [ae, pca]
    cmd: python -m stages.train_on_codes ${item.dataset} ${item.seed} ${item.name} ${item.name}
    deps:
      - stages/train_on_codes.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/classifiers/mlp.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/defenses/defense.py
      - src/aeshield/defenses/encoder.py
      - src/aeshield/defenses/pca.py
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
    params: [threads, device, min_steps, study1.code_classifier]
    outs:
      - data/models/${item.dataset}/${item.seed}/mlp_${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/mlp_${item.name}.json

  defend_mlp:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.defend ${item.dataset} ${item.seed} dae+mlp=mlp_dae_output dae+mlp_ae=mlp_cascade
    deps:
      - stages/defend.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/dae.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_ae.safetensors
    params: [threads, device]
    outs:
      - data/models/${item.dataset}/${item.seed}/mlp_dae_output.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_cascade.safetensors

  # ---- Study 1: attack and score

  attack_mlp:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      attack: ${study1.attacks}
    cmd: python -m stages.attack ${item.dataset} ${item.seed} ${item.attack} mlp substitute mlp_retrain substitute_retrain
    deps:
      - stages/attack.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study1.attacks.${item.attack}
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/substitute.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_retrain.safetensors
      - data/models/${item.dataset}/${item.seed}/substitute_retrain.safetensors
    params: [threads, device, "study1.attacks.${item.attack}"]
    outs:
      - data/adversarial/${item.dataset}/${item.seed}/mlp/${item.attack}

  evaluate_mlp:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.evaluate ${item.dataset} ${item.seed} mlp none dae_hidden dae_output cascade ae pca retrain
    deps:
      - stages/evaluate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_output.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_cascade.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_ae.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_pca.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_retrain.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/mlp
    params: [threads, device, study1.attacks, study1.retrain_gradient]
    outs:
      - data/scores/${item.dataset}/${item.seed}/blind/mlp_none.json

  adaptive_mlp:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages.adaptive ${item.dataset} ${item.seed} mlp none dae_hidden dae_output cascade ae pca retrain
    deps:
      - stages/adaptive.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_output.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_cascade.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_ae.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_pca.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_retrain.safetensors
    params: [threads, device, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/adaptive/mlp_none.json

  # ---- Study 1: the bottleneck sweep

  train_sweep_dae:
    matrix:
      dataset: ${study1.sweep.datasets}
      seed: ${seeds}
      k: ${study1.sweep.bottlenecks}
    cmd: python -m stages.train_dae ${item.dataset} ${item.seed} ${item.k}
    deps:
      - stages/train_dae.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/train/mlp.safetensors
    params: [threads, device, min_steps, study1.noise.eps, study1.dae]
    outs:
      - data/models/${item.dataset}/${item.seed}/dae_k${item.k}.safetensors
      - data/history/${item.dataset}/${item.seed}/dae_k${item.k}.json

  train_sweep_hidden:
    matrix:
      dataset: ${study1.sweep.datasets}
      seed: ${seeds}
      k: ${study1.sweep.bottlenecks}
    cmd: python -m stages.train_on_codes ${item.dataset} ${item.seed} dae_k${item.k} dae_hidden_k${item.k}
    deps:
      - stages/train_on_codes.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/classifiers/mlp.py
      - src/aeshield/defenses/autoencoder.py
      - src/aeshield/defenses/defense.py
      - src/aeshield/defenses/encoder.py
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/dae_k${item.k}.safetensors
    params: [threads, device, min_steps, study1.code_classifier]
    outs:
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden_k${item.k}.safetensors
      - data/history/${item.dataset}/${item.seed}/mlp_dae_hidden_k${item.k}.json

  evaluate_sweep:
    matrix:
      dataset: ${study1.sweep.datasets}
      seed: ${seeds}
      k: ${study1.sweep.bottlenecks}
    cmd: python -m stages.evaluate ${item.dataset} ${item.seed} mlp dae_hidden_k${item.k}
    deps:
      - stages/evaluate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden_k${item.k}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/mlp
    params: [threads, device, study1.attacks]
    outs:
      - data/scores/${item.dataset}/${item.seed}/blind/mlp_dae_hidden_k${item.k}.json

  adaptive_sweep:
    matrix:
      dataset: ${study1.sweep.datasets}
      seed: ${seeds}
      k: ${study1.sweep.bottlenecks}
    cmd: python -m stages.adaptive ${item.dataset} ${item.seed} mlp dae_hidden_k${item.k}
    deps:
      - stages/adaptive.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden_k${item.k}.safetensors
    params: [threads, device, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/adaptive/mlp_dae_hidden_k${item.k}.json

  # ---- Study 2: training and calibration

  train_purifier:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${study2.purifiers}
    cmd: python -m stages.train_autoencoder ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/train_autoencoder.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/defenses
      - src/aeshield/quantum
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study2.purifiers.${item.name}
    params: [threads, device, min_steps, backend, "study2.purifiers.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/${item.name}.json

  defend:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
      purifier: ${study2.purifiers}
    cmd: python -m stages.defend ${item.dataset} ${item.seed} ${item.purifier}+${item.classifier}=${item.classifier}_${item.purifier}
    deps:
      - stages/defend.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.purifier}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.classifier}.safetensors
    params: [threads, device]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_${item.purifier}.safetensors

  calibrate:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.calibrate ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - stages/calibrate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_qae.safetensors
    params: [threads, device, backend, study2.reject]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_qae_plus.safetensors

  # ---- Study 2: attack and score

  attack:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
      attack: ${study2.attacks}
    cmd: python -m stages.attack ${item.dataset} ${item.seed} ${item.attack} ${item.classifier}
    deps:
      - stages/attack.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study2.attacks.${item.attack}
      - data/models/${item.dataset}/${item.seed}/${item.classifier}.safetensors
    params: [threads, device, backend, "study2.attacks.${item.attack}"]
    outs:
      - data/adversarial/${item.dataset}/${item.seed}/${item.classifier}/${item.attack}

  evaluate_baselines:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.evaluate ${item.dataset} ${item.seed} ${item.classifier} none controls
    deps:
      - stages/evaluate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/checked/study2.controls
      - data/models/${item.dataset}/${item.seed}/${item.classifier}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/${item.classifier}
    params: [threads, device, backend, study2.attacks, study2.mixed, study2.controls]
    outs:
      - data/scores/${item.dataset}/${item.seed}/blind/${item.classifier}_none.json

  evaluate:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
      purifier: ${study2.purifiers}
    cmd: python -m stages.evaluate ${item.dataset} ${item.seed} ${item.classifier} ${item.purifier}
    deps:
      - stages/evaluate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_${item.purifier}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/${item.classifier}
    params: [threads, device, backend, study2.attacks, study2.mixed]
    outs:
      - data/scores/${item.dataset}/${item.seed}/blind/${item.classifier}_${item.purifier}.json

  evaluate_qae_plus:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.evaluate ${item.dataset} ${item.seed} ${item.classifier} qae_plus
    deps:
      - stages/evaluate.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_qae_plus.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/${item.classifier}
    params: [threads, device, backend, study2.attacks, study2.mixed]
    outs:
      - data/scores/${item.dataset}/${item.seed}/blind/${item.classifier}_qae_plus.json

  adaptive_baselines:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.adaptive ${item.dataset} ${item.seed} ${item.classifier} none controls
    deps:
      - stages/adaptive.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/checked/study2.controls
      - data/models/${item.dataset}/${item.seed}/${item.classifier}.safetensors
    params: [threads, device, backend, adaptive, study2.controls]
    outs:
      - data/scores/${item.dataset}/${item.seed}/adaptive/${item.classifier}_none.json

  adaptive:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
      purifier: ${study2.purifiers}
    cmd: python -m stages.adaptive ${item.dataset} ${item.seed} ${item.classifier} ${item.purifier}
    deps:
      - stages/adaptive.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_${item.purifier}.safetensors
    params: [threads, device, backend, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/adaptive/${item.classifier}_${item.purifier}.json

  adaptive_qae_plus:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.adaptive ${item.dataset} ${item.seed} ${item.classifier} qae_plus
    deps:
      - stages/adaptive.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/${item.classifier}_qae_plus.safetensors
    params: [threads, device, backend, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/adaptive/${item.classifier}_qae_plus.json

  certify:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${study2.classifiers}
    cmd: python -m stages.certify ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - stages/certify.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers/vqc.py
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/building.py
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - src/aeshield/certificates
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.classifier}.safetensors
    params: [threads, device, backend, certificates, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/certified/${item.classifier}.json

  # ---- Models that stand alone, and further defenses around any model

  train_model:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${models}
    cmd: python -m stages.train_classifier ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/train_classifier.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/studies/building.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - data/datasets/${item.dataset}.safetensors
      - data/checked/models.${item.name}
    params: [threads, device, min_steps, backend, "models.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/history/${item.dataset}/${item.seed}/${item.name}.json

  adaptive_model:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${models}
    cmd: python -m stages.adaptive_alone ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/adaptive_alone.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
    params: [threads, device, backend, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/alone/${item.name}.json

  defend_around:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      inner: ${defenses.around}
      name: ${defenses.recipes}
    cmd: python -m stages.defend_around ${item.dataset} ${item.seed} ${item.inner} ${item.name}
    deps:
      - stages/defend_around.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/around.py
      - src/aeshield/studies/building.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/defenses.recipes.${item.name}
      - data/models/${item.dataset}/${item.seed}/${item.inner}.safetensors
    params: [threads, device, min_steps, backend, "defenses.recipes.${item.name}"]
    outs:
      - data/models/${item.dataset}/${item.seed}/${item.inner}_${item.name}.safetensors

  adaptive_around:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      inner: ${defenses.around}
      name: ${defenses.recipes}
    cmd: python -m stages.adaptive_alone ${item.dataset} ${item.seed} ${item.inner}_${item.name}
    deps:
      - stages/adaptive_alone.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/informed.py
      - src/aeshield/studies/signs.py
      - src/aeshield/studies/records.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/adaptive.attacks
      - data/models/${item.dataset}/${item.seed}/${item.inner}_${item.name}.safetensors
    params: [threads, device, backend, adaptive]
    outs:
      - data/scores/${item.dataset}/${item.seed}/alone/${item.inner}_${item.name}.json

  # ---- The game, and noisy devices

  game:
    matrix:
      dataset: ${game.datasets}
      seed: ${seeds}
    cmd: python -m stages.game ${item.dataset} ${item.seed}
    deps:
      - stages/game.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/training
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/checked/game.attack
      - data/models/${item.dataset}/${item.seed}/mlp.safetensors
      - data/models/${item.dataset}/${item.seed}/mlp_dae_hidden.safetensors
    params: [threads, device, game.rounds, game.n_images, game.eps, game.attack, game.dae, game.code_classifier]
    outs:
      - data/models/${item.dataset}/${item.seed}/game
      - data/scores/${item.dataset}/${item.seed}/game/mlp_dae_hidden.json

  noise:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${noise.models}
    cmd: python -m stages.noise ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/noise.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/checked/noise.attack
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
    params: [threads, device, backend, adaptive.draws, noise.shots, noise.channels, noise.channel_shots, noise.n_images, noise.attack]
    outs:
      - data/scores/${item.dataset}/${item.seed}/noise/${item.name}.json

  # ---- Transfer

  attack_for_transfer:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${transfer.models}
    cmd: python -m stages.attack_for_transfer ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/attack_for_transfer.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/defenses
      - src/aeshield/quantum
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies/adversarial.py
      - src/aeshield/studies/signs.py
      - data/datasets/${item.dataset}.safetensors
      - data/checked/transfer.attack
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
    params: [threads, device, backend, transfer.n_images, transfer.attack]
    outs:
      - data/adversarial/${item.dataset}/${item.seed}/transfer/${item.name}.safetensors

  transfer:
    matrix:
      dataset: ${datasets}
      seed: ${seeds}
      name: ${transfer.models}
    cmd: python -m stages.transfer ${item.dataset} ${item.seed} ${item.name}
    deps:
      - stages/transfer.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/datasets/store.py
      - src/aeshield/classifiers
      - src/aeshield/quantum
      - src/aeshield/defenses
      - src/aeshield/attacks
      - src/aeshield/evaluation
      - src/aeshield/studies
      - data/datasets/${item.dataset}.safetensors
      - data/models/${item.dataset}/${item.seed}/${item.name}.safetensors
      - data/adversarial/${item.dataset}/${item.seed}/transfer
    params: [threads, device, backend, transfer]
    outs:
      - data/scores/${item.dataset}/${item.seed}/transfer/${item.name}.json

  # ---- Tables and plots

  report:
    cmd: python -m stages.report
    deps:
      - stages/report.py
      - stages/common
      - src/aeshield/core
      - src/aeshield/params
      - src/aeshield/report
      - data/scores
    params: [seeds, datasets, study1.sweep, study2.classifiers, study2.purifiers, models, defenses, transfer.models, game.datasets, noise.models, report]
    metrics:
      - metrics/summary.json: {cache: false}
    outs:
      - metrics/results.csv: {cache: false}
      - metrics/headline.csv: {cache: false}
      - metrics/retained.csv: {cache: false}
      - metrics/scores.csv: {cache: false}
      - metrics/confidence.csv: {cache: false}
      - metrics/roc.csv: {cache: false}
      - metrics/certified.csv: {cache: false}
      - metrics/transfer.csv: {cache: false}
      - metrics/parameters.csv: {cache: false}
      - metrics/game.csv: {cache: false}
      - metrics/noise.csv: {cache: false}
      - metrics/warnings.csv: {cache: false}
      - metrics/versions.json: {cache: false}
      - plots: {cache: false}

plots:
  - plots/study1_informed.csv:
      template: stages/curves.json
      title: "Study 1: an attacker who does not know the defense, and one who does (95% intervals)"
      x: x
      y: y
      x_label: η (ε)
      y_label: correct and accepted (%)
  - plots/study2_informed.csv:
      template: stages/curves.json
      title: "Study 2: an attacker who does not know the defense, and one who does (95% intervals)"
      x: x
      y: y
      x_label: η (ε)
      y_label: correct and accepted (%)
  - plots/robust.csv:
      template: stages/curves.json
      title: "Models that stand alone, and further defenses: the attacker knows each (95% intervals)"
      x: x
      y: y
      x_label: η (ε)
      y_label: correct and accepted (%)
  - plots/study1_retained.csv:
      template: stages/curves.json
      title: "Study 1: the attacker does not know the defense"
      x: x
      y: y
      x_label: η (ε)
      y_label: retained accuracy (%)
  - plots/study2_accuracy.csv:
      template: stages/curves.json
      title: "Study 2: the attacker does not know the defense"
      x: x
      y: y
      x_label: η (ε)
      y_label: correct and accepted (%)
  - plots/study2_score.csv:
      template: stages/curves.json
      title: "Study 2: the paper's score, which also counts wrong answers that are rejected. The attacker does not know the defense"
      x: x
      y: y
      x_label: η (ε)
      y_label: score (%)
  - plots/certified.csv:
      template: stages/curves.json
      title: "Certified accuracy under the accuracy that the strong suite leaves"
      x: x
      y: y
      x_label: η (ε)
      y_label: correct (%)
