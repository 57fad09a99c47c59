"""Declares the commands' arguments and help.

Each command imports its work only when it runs, to keep `--help` quick.
"""
