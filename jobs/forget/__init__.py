"""Removing one person from outputs: who they are, the edit for each kind of output, and the command."""
