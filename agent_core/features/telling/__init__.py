"""Passes words on to another person, or to a group."""
