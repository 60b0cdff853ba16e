# Chest X-rays without harmonisation: the attention head on frozen DINOv2-small features.
classes: [normal, pneumonia]
rounds: 20
network:
  train_blocks: 0
  mirror_test: false
training:
  epochs: 2
  augment: none
synthetic:
  source: none
  generator:
    conditioning: none
    dit:
      standardise: true
