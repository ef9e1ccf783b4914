"""Taking calls back, and taking an undo back."""
