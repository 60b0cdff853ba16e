format_version: 1
name: breast-ultrasound-paper
classes:
- benign
- malignant
rounds: 100
seed: 0
split:
  seed: 0
  fold: 0
label_fraction: 1.0
network:
  backbone: densenet121.tv_in1k
  pretrained: true
  image_size: 224
  blocks: 6
  head: pooled
  train_blocks: all
  mirror_test: false
  mixed_precision: true
training:
  epochs: 1
  batch_size: 32
  learning_rate: 0.001
  head_rate_factor: 1.0
  weight_decay: 0.01
  schedule: step
  warmup: 0.08
  decay_every: 30
  augment: none
  views: 6
  mask_weight: 1.0
  choose_from_last: 1.0
strategy:
  algorithm: fedprox
  mu: 0.03
  aggregate: mean
  trim: 0.2
  server_optimiser: none
  server_rate: 0.001
synthetic:
  source: sites
  folder: null
  per_class: 1000
  amount: fixed
  step_images: 160
  step_rate: 0.0001
  site_share: 0.0
  generator:
    kind: dcgan
    image_size: 128
    conditioning: mask
    use_validation: true
    epochs: 500
    max_steps: null
    batch_size: 128
    rounds: 10
    width: 64
    one_per_class: true
    learning_rate: 0.0002
    dit:
      patch: 8
      width: 96
      depth: 4
      learning_rate: 0.002
      sampling_steps: 8
      standardise: false
      mixed_precision: true
      guidance: 1.0
  screen:
    backbone: resnet18.a1_in1k
    image_size: 128
    max_distance: 0.95
    min_variety: 0.2
harmonisation:
  method: none
  target: null
  min_structure: 0.7
  max_auc_drop: 0.02
  translator:
    changes: tones
    image_size: 32
    width: 8
    blocks: 1
    epochs: 100
    max_steps: 250
    batch_size: 8
    learning_rate: 0.0003
    cycle_weight: 2.0
    identity_weight: 0.0
privacy:
  epsilon: null
  clip: 1.0
evaluation:
  sensitivity: 0.9
  min_cell: 5
  only: []
  images: all
  model: null
federation:
  quorum: majority
  deadline: 3600.0
  generator_deadline: 86400.0
  approval_deadline: 604800.0
  max_size_ratio: 100.0
