"""Graphs of every kind into `Contacts`."""
