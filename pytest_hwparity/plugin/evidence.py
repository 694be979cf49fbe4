"""--hw-report."""
