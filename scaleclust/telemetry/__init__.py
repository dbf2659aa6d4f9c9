"""Listeners that turn events into metrics and progress displays."""
