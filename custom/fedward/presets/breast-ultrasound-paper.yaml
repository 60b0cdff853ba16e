# Pan et al., arXiv:2506.23334: the FedProx arm with the server's synthetic step. Meant for a GPU.
# Generators train at each site. For the paper's pooled generators, see `fedward generate`.
classes: [benign, malignant]
rounds: 100
network:
  backbone: densenet121.tv_in1k
  image_size: 224
  head: pooled
  train_blocks: all
  mirror_test: false
training:
  choose_from_last: 1
  epochs: 1
  batch_size: 32
  learning_rate: 1.0e-3
  head_rate_factor: 1
  schedule: step
  decay_every: 30
  augment: none
strategy:
  algorithm: fedprox
  mu: 0.03
synthetic:
  per_class: 1000
  amount: fixed
  step_images: 160
  step_rate: 1.0e-4
  generator:
    kind: dcgan
    one_per_class: true
    image_size: 128
    width: 64
    conditioning: mask
    use_validation: true
    epochs: 500
    max_steps: null
    batch_size: 128
    learning_rate: 2.0e-4
