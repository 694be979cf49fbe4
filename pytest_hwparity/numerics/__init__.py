"""Formats, metrics, causes and assertions."""
