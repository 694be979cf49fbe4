"""The stages of the hang protocol, in order."""

STAGES = ("eager-1", "eager-2", "capture", "replay-1", "replay-2")
TRACE_STAGES = STAGES[2:]
