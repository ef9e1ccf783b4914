"""The commands that check and change what is permitted."""
