format_version: 1
name: breast-ultrasound-quick
classes:
- benign
- malignant
rounds: 20
seed: 0
split:
  seed: 0
  fold: 0
network:
  backbone: vit_small_patch14_dinov2.lvd142m
  pretrained: true
  image_size: 154
  head: lesion
  train_blocks: 0
  mirror_test: true
training:
  epochs: 2
  batch_size: 16
  learning_rate: 5.0e-05
  head_rate_factor: 40.0
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.08
  decay_every: 30
  augment: none
  mask_weight: 1.0
strategy:
  algorithm: fedavg
  mu: 0.03
  aggregate: mean
  trim: 0.2
  server_optimiser: none
  server_rate: 0.001
synthetic:
  source: sites
  folder: null
  per_class: 60
  step_images: 32
  step_rate: 5.0e-06
  site_share: 0.0
  generator:
    image_size: 64
    width: 16
    conditioning: mask
    use_validation: false
    epochs: 500
    max_steps: 150
    batch_size: 32
    learning_rate: 0.0002
federation:
  quorum: majority
  deadline: 3600.0
  generator_deadline: 86400.0
  max_size_ratio: 100.0
