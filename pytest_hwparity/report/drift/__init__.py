"""`hwparity diff`: what changed between two reports."""
