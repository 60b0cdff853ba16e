# Chest X-rays without harmonisation: the attention head on frozen DINOv2-small features.
classes: [normal, pneumonia]
rounds: 20
network:
  blocks: all
  head: lesion
  mirror_test: false
training:
  choose_from_last: 1
  epochs: 2
  head_rate_factor: 40
  augment: none
synthetic:
  source: none
  generator:
    conditioning: none
    dit:
      standardise: true
