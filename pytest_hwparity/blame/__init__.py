"""Naming the layer to blame when a model is wrong, on any runtime.

A runtime implements `interface`, and calls `search`. Nothing here knows a vendor.
"""
