"""A finished model in use: prediction and export."""

from fedward.inference.model import Model, Prediction, load_model

__all__ = ["Model", "Prediction", "load_model"]
