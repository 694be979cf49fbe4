"""OpenVINO's subcommands."""
