# The default with more phantoms, views and rounds, and two more members on DINOv2-base: one sees the whole image, and
# one a close-up.
classes: [benign, malignant]
rounds: 16
network:
  head: mass
  finds_lesions: true
  members:
    - close_up: true
    - backbone: convnext_tiny.fb_in22k
      image_size: 160
      omit_stages: 1
    - backbone: vit_base_patch14_dinov2.lvd142m
      blocks: 8
    - backbone: vit_base_patch14_dinov2.lvd142m
      blocks: 8
      close_up: true
training:
  epochs: 2
  min_steps: 32
  choose_from_last: 0.15
strategy:
  max_counted_images: 100
synthetic:
  source: phantom
  phantom:
    count: 3008
    steps: 500
