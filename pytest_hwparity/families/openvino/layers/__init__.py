"""Naming the layer to blame when a model's outputs are wrong."""
