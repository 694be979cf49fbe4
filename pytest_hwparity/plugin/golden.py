"""The `golden` fixture."""
