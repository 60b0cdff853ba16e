# Our best recipe: a head on the first half of DINOv2-small, which learns on the server's phantoms and then at the sites.
classes: [benign, malignant]
network:
  head: mass
training:
  epochs: 2
  min_steps: 32
strategy:
  max_counted_images: 100
synthetic:
  source: phantom
