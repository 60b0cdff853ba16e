# A head on the first half of DINOv2-small learns on the server's phantoms, and then at the sites, to find and classify
# the lesion. Two more networks then classify what it has found: the same backbone on a close-up, and a ConvNeXt.
classes: [benign, malignant]
network:
  head: mass
  finds_lesions: true
  members:
    - close_up: true
    - backbone: convnext_tiny.fb_in22k
      image_size: 160
      omit_stages: 1
training:
  epochs: 2
  min_steps: 32
  choose_from_last: 0.15
  views: 2
strategy:
  max_counted_images: 100
synthetic:
  source: phantom
