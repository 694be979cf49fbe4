"""Test inputs: recipes, shapes and Hypothesis strategies."""
