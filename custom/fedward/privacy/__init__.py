"""Checks on what may leave a hospital."""
