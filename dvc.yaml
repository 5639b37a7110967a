# The pipeline. It is the same for every study: all settings are in params.yaml.
#
# `survey` and `plan` run every time, and write a ticket for each later stage: the work that your studies need of it,
# with fingerprints of the code and of your own files that this work uses. A stage reruns when its ticket or its inputs
# change, and then keeps each piece of work that would come out the same.
stages:
  download:
    foreach: ${sources}
    do:
      cmd: python -m stages download ${key}
      params: [datasets, "sources.${key}"]
      outs:
        - data/raw/${key}: {persist: true} # so that verified files, and files put there by hand, stay

  survey:
    cmd: python -m stages survey
    always_changed: true
    outs: [data/survey]

  prepare:
    foreach: ${datasets}
    do:
      cmd: python -m stages prepare ${key}
      deps: ["data/survey/${key}.json", "${item.path}"]
      outs: ["data/datasets/${key}.safetensors"]
      meta: {local: true} # `aeshield repro` sends no raw data to a cluster

  plan:
    cmd: python -m stages plan
    always_changed: true
    deps: [data/datasets]
    outs: [data/plan]

  # ---- Training

  train:
    matrix: &each_classifier
      dataset: ${datasets}
      seed: ${seeds}
      classifier: ${classifiers}
    cmd: python -m stages train ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - data/plan/${item.dataset}/train/${item.classifier}.json
      - &dataset data/datasets/${item.dataset}.safetensors
    outs:
      - &trained data/work/${item.dataset}/${item.seed}/train/${item.classifier}

  purify: # the purifiers that all classifiers share
    matrix: &each_seed
      dataset: ${datasets}
      seed: ${seeds}
    cmd: python -m stages purify ${item.dataset} ${item.seed}
    deps:
      - data/plan/${item.dataset}/purify.json
      - *dataset
    outs:
      - &purifiers data/work/${item.dataset}/${item.seed}/purify

  defend:
    matrix: *each_classifier
    cmd: python -m stages defend ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - data/plan/${item.dataset}/defend/${item.classifier}.json
      - *dataset
      - *trained
      - *purifiers
    outs:
      - &defended data/work/${item.dataset}/${item.seed}/defend/${item.classifier}

  # ---- The attackers

  attack: # the examples of attackers who do not know the defense
    matrix: *each_classifier
    cmd: python -m stages attack ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - data/plan/${item.dataset}/attack/${item.classifier}.json
      - *dataset
      - *trained
      - *defended
    outs:
      - &examples data/work/${item.dataset}/${item.seed}/attack/${item.classifier}

  blind:
    matrix: *each_classifier
    cmd: python -m stages blind ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - data/plan/${item.dataset}/blind/${item.classifier}.json
      - *dataset
      - *trained
      - *defended
      - *examples
    outs:
      - data/work/${item.dataset}/${item.seed}/blind/${item.classifier}

  transfer:
    matrix: *each_seed
    cmd: python -m stages transfer ${item.dataset} ${item.seed}
    deps:
      - data/plan/${item.dataset}/transfer.json
      - *dataset
      - &all_trained data/work/${item.dataset}/${item.seed}/train
      - &all_defended data/work/${item.dataset}/${item.seed}/defend
      - data/work/${item.dataset}/${item.seed}/attack
    outs:
      - &transferred data/work/${item.dataset}/${item.seed}/transfer

  informed:
    matrix: *each_classifier
    cmd: python -m stages informed ${item.dataset} ${item.seed} ${item.classifier}
    deps:
      - data/plan/${item.dataset}/informed/${item.classifier}.json
      - *dataset
      - *trained
      - *defended
    outs:
      - data/work/${item.dataset}/${item.seed}/informed/${item.classifier}

  # ---- What you read. With `persist`, files of your own in these folders stay.

  publish:
    matrix: *each_seed
    cmd: python -m stages publish ${item.dataset} ${item.seed}
    deps:
      - data/plan/${item.dataset}/publish.json
      - *all_trained
      - *purifiers
      - *all_defended
      - *transferred
    outs:
      - data/models/${item.dataset}/${item.seed}: {persist: true}
      - data/history/${item.dataset}/${item.seed}: {persist: true}

  report:
    cmd: python -m stages report
    deps: [data/plan/report.json, data/work]
    params:
      - params.yaml: # all of it, so that dvc.lock shows what the figures were made with
    metrics:
      - metrics/summary.json: {cache: false}
    outs:
      - metrics/results.csv: {cache: false}
      - metrics/studies.csv: {cache: false}
      - metrics/curves.csv: {cache: false}
      - metrics/headline.csv: {cache: false}
      - metrics/retained.csv: {cache: false}
      - metrics/scores.csv: {cache: false}
      - metrics/confidence.csv: {cache: false}
      - metrics/roc.csv: {cache: false}
      - metrics/proofs.csv: {cache: false}
      - metrics/certified.csv: {cache: false}
      - metrics/transfer.csv: {cache: false}
      - metrics/parameters.csv: {cache: false}
      - metrics/game.csv: {cache: false}
      - metrics/noise.csv: {cache: false}
      - metrics/warnings.csv: {cache: false}
      - metrics/versions.json: {cache: false}
      - plots: {cache: false, persist: true}

plots:
  - plots/curves:
      template: stages/curves.json
      x: x
      y: y
      x_label: η (ε)
      y_label: "%"
