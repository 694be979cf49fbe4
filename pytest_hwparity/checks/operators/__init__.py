"""The operator suite: a table of operators, sweeps of their inputs, and the judging of a device's results."""
