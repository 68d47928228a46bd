"""An asynchronous A3C parameter-server trainer.

The public surface is the command line and the log directory. These modules are internal.
"""
