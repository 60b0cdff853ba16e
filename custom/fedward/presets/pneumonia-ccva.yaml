# `pneumonia` after CCVA-FL's harmonisation, sized for a CPU.
classes: [normal, pneumonia]
rounds: 20
network:
  blocks: all
  head: lesion
  mirror_test: false
training:
  choose_from_last: 1
  epochs: 1
  min_steps: 32
  max_steps: 32
  head_rate_factor: 40
  augment: none
strategy:
  max_counted_images: 100
synthetic:
  source: none
  per_class: 100
  generator:
    conditioning: none
    dit:
      standardise: true
    max_steps: 600
  screen:
    backbone: resnet50.a1_in1k
harmonisation:
  method: cyclegan
