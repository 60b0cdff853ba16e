# The same heads on frozen features, which each site computes once. For trials and wide comparisons.
classes: [benign, malignant]
rounds: 20
network:
  train_blocks: 0
training:
  epochs: 2
  augment: none
synthetic:
  per_class: 60
  generator:
    max_steps: 400
