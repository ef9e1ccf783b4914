"""The program that builds a view and runs a command in it. `rehearsal/_view.py` starts it in a bare Python.

Every rehearsal waits for it to start, so it imports only what that Python loads quickly. Paths are bytes throughout.
"""
