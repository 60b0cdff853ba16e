# site-2's own settings. `fedward provision` puts this in its kit, as site/site.yaml.
format_version: 1
# The image export: an absolute path, or one that starts at the site folder.
data: ../data
classes: [benign, malignant]
release:
  allow: [classifier_weights, synthetic_images, metrics]
  min_patients: 5
  review_studies: true
  review_images: true
