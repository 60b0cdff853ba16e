# Our best recipe: a head on the first half of DINOv2-small, which learns on the server's phantoms and then at the sites.
classes: [benign, malignant]
network:
  head: mass
synthetic:
  source: phantom
