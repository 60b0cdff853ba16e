# Our best recipe that suits a CPU: a fine-tuned, lesion-aware DINOv2-small. Every other key has its default.
classes: [benign, malignant]
