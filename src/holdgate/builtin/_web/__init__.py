"""The WebFetch tool."""
