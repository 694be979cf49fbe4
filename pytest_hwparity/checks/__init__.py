"""What is run on a device to prove it right."""
