# Differential privacy for each patient. Noise favours few weights, few steps, large batches and the masks' strong signal.
classes: [benign, malignant]
rounds: 8
network:
  blocks: all
  head: lesion
training:
  choose_from_last: 1
  epochs: 1
  batch_size: 64
  head_rate_factor: 300
  mask_weight: 4
  augment: none
synthetic:
  source: none
privacy:
  epsilon: 8
