"""Configs, messages, seeds and storage."""
