# Our best recipe: a lesion-and-margin head on the first half of DINOv2-small. Every other key has its default.
classes: [benign, malignant]
