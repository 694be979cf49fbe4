"""Judging generated kernels in KernelBench's format. docs/generated-kernels.md is the user's side.

`pairs` finds the files and `session` supervises them. In each child, `source` runs a file with other sizes,
`sizes` chooses those, `weights` gives both models the same weights, and `verdict` calls `verify`.
"""
