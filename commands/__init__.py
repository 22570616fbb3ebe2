"""The command line: one module per command, which parses flags, calls a job and prints its result.

In each module, the docstring of the function `command` is the --help text and the man page.
"""
