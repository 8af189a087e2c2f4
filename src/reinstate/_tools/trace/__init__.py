"""Which passage of a document is a head retrieving? docs/trace.md gives the method.

This package uses public names only, so it can be copied and changed. ../trace_command.py is the command around it.
"""
