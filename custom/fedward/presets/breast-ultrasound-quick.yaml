# The default with no augmented views and shorter generators. For trials and wide comparisons.
classes: [benign, malignant]
training:
  epochs: 2
  augment: none
synthetic:
  per_class: 60
  generator:
    max_steps: 400
