# Chest X-rays without harmonisation: the attention head on frozen DINOv2-small features.
# Sites take equal steps and count alike, so that a large or easy one does not rule the model.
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
  generator:
    conditioning: none
    dit:
      standardise: true
