"""What calls did to files: finding that, storing it, showing it, keeping it and undoing it.

Edits (`_edits.py`), checkpoints (`_checkpoint.py`) and rehearsals each put their changes into the one store, under an
id that the call's record holds. `_store.py` loads them by that id, and is the place to start reading. `_undo.py`
takes them back, by a change of its own that a redo takes back in turn.
"""
