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
network:
  backbone: densenet121.tv_in1k
  pretrained: true
  image_size: 224
  head: pooled
  train_blocks: all
  mirror_test: false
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
  mask_weight: 1.0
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
  step_images: 160
  step_rate: 0.0001
  site_share: 0.0
  generator:
    image_size: 128
    width: 64
    conditioning: mask
    use_validation: true
    epochs: 500
    max_steps: null
    batch_size: 128
    learning_rate: 0.0002
federation:
  quorum: majority
  deadline: 3600.0
  generator_deadline: 86400.0
  max_size_ratio: 100.0
