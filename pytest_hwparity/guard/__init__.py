"""Deadlines, process groups and locks. Standard library only, and POSIX only."""
