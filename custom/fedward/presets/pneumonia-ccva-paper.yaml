# Gupta and Sethi's CCVA-FL. Meant for a GPU. The paper sizes neither DiT nor CycleGAN: these are DiT-B and the usual one.
classes: [normal, pneumonia]
rounds: 100
network:
  backbone: resnet50.a1_in1k
  image_size: 224
  head: pooled
  train_blocks: all
  mirror_test: false
training:
  choose_from_last: 1
  epochs: 1
  batch_size: 24
  learning_rate: 1.0e-4
  head_rate_factor: 1
  weight_decay: 0
  schedule: step
  decay_every: 100
  augment: none
synthetic:
  source: none
  per_class: 1000
  generator:
    image_size: 256
    conditioning: none
    epochs: 100
    max_steps: null
    batch_size: 24
    dit:
      patch: 16
      width: 768
      depth: 12
      learning_rate: 1.0e-4
      sampling_steps: 25
      standardise: true
  screen:
    backbone: resnet50.a1_in1k
    image_size: 224
harmonisation:
  method: cyclegan
  translator:
    changes: pixels
    image_size: 256
    width: 64
    blocks: 9
    max_steps: null
    batch_size: 4
    learning_rate: 2.0e-4
    cycle_weight: 10
    identity_weight: 5
