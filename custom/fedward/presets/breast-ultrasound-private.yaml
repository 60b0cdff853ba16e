# Differential privacy for each patient. Phantoms teach all but 130 weights, so little is left for the noise to spoil.
classes: [benign, malignant]
rounds: 21
network:
  head: probe
training:
  choose_from_last: 0.01
synthetic:
  source: phantom
  phantom:
    count: 3008
    steps: 500
privacy:
  epsilon: 8
  clip: 0.25
