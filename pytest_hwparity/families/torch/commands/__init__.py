"""The subcommands that this family adds to `hwparity`."""
