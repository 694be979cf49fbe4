"""The options of the knp family."""
