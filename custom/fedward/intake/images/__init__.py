"""From image files to cached grey pictures."""
