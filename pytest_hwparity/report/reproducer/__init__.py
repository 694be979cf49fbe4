"""repro.py: a script that repeats a failure without this package. docs/reproducers.md explains it.

`writer` puts an `Attempt` into Python, with `source` for the user's objects and `limits` for the criteria.
What it writes calls the functions of `script`, or of a family's `script` part, and `files` copies those in.
`keeper` follows a test's checks, and writes each call ahead for the supervisor, in case it never returns.
"""
