"""The program that builds a view and runs a command in it. `rehearsal/_view.py` starts it in a bare Python.

That Python has only the standard library and holdgate. Paths are bytes throughout.
"""
