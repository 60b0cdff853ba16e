format_version: 1
name: breast-ultrasound-private
classes:
- benign
- malignant
rounds: 21
seed: 0
split:
  seed: 0
  fold: 0
label_fraction: 1.0
network:
  backbone: vit_small_patch14_dinov2.lvd142m
  pretrained: true
  image_size: 154
  blocks: 6
  head: probe
  train_blocks: 0
  mirror_test: true
  mixed_precision: true
training:
  epochs: 3
  batch_size: 16
  learning_rate: 5.0e-05
  head_rate_factor: 80.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.08
  decay_every: 30
  augment: full
  views: 6
  mask_weight: 1.0
  choose_from_last: 0.01
strategy:
  algorithm: fedavg
  mu: 0.03
  aggregate: mean
  trim: 0.2
  server_optimiser: none
  server_rate: 0.001
synthetic:
  source: phantom
  phantom:
    count: 3008
    steps: 500
    seed: 0
  folder: null
  per_class: 150
  amount: validated
  step_images: 128
  step_rate: 5.0e-06
  site_share: 0.0
  generator:
    kind: dit
    image_size: 64
    conditioning: mask
    use_validation: false
    epochs: 500
    max_steps: 1200
    batch_size: 16
    rounds: 10
    width: 16
    one_per_class: false
    learning_rate: 0.0005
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
  epsilon: 8.0
  clip: 0.25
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
