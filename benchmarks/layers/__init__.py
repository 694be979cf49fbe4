"""Layer blame on pretrained models: what it finds, and what it costs."""
