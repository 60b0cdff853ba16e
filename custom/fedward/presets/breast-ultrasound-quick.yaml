# The default with fewer phantoms and no augmented views. For trials and wide comparisons.
classes: [benign, malignant]
network:
  head: mass
training:
  epochs: 1
  min_steps: 16
  augment: none
strategy:
  max_counted_images: 100
synthetic:
  source: phantom
  phantom:
    count: 1024
    steps: 250
  per_class: 60
  generator:
    max_steps: 400
