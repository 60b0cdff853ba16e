format_version: 1
name: pneumonia-ccva-paper
classes:
- normal
- pneumonia
rounds: 100
seed: 0
split:
  seed: 0
  fold: 0
label_fraction: 1.0
network:
  backbone: resnet50.a1_in1k
  pretrained: true
  image_size: 224
  blocks: 6
  head: pooled
  train_blocks: all
  mirror_test: false
  mixed_precision: true
training:
  epochs: 1
  batch_size: 24
  learning_rate: 0.0001
  head_rate_factor: 1.0
  weight_decay: 0.0
  schedule: step
  warmup: 0.08
  decay_every: 100
  augment: none
  views: 6
  mask_weight: 1.0
  choose_from_last: 1.0
strategy:
  algorithm: fedavg
  mu: 0.03
  aggregate: mean
  trim: 0.2
  server_optimiser: none
  server_rate: 0.001
synthetic:
  source: none
  folder: null
  per_class: 1000
  amount: validated
  step_images: 128
  step_rate: 5.0e-06
  site_share: 0.0
  generator:
    kind: dit
    image_size: 256
    conditioning: none
    use_validation: false
    epochs: 100
    max_steps: null
    batch_size: 24
    rounds: 10
    width: 16
    one_per_class: false
    learning_rate: 0.0005
    dit:
      patch: 16
      width: 768
      depth: 12
      learning_rate: 0.0001
      sampling_steps: 25
      standardise: true
      mixed_precision: true
      guidance: 1.0
  screen:
    backbone: resnet50.a1_in1k
    image_size: 224
    max_distance: 0.95
    min_variety: 0.2
harmonisation:
  method: cyclegan
  target: null
  min_structure: 0.7
  max_auc_drop: 0.02
  translator:
    changes: pixels
    image_size: 256
    width: 64
    blocks: 9
    epochs: 100
    max_steps: null
    batch_size: 4
    learning_rate: 0.0002
    cycle_weight: 10.0
    identity_weight: 5.0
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
