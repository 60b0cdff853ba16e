"""The image classifier: its network, its features and its training."""
