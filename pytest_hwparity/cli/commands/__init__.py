"""The subcommands of `hwparity`. Every one is imported at start, so each imports its work lazily."""
