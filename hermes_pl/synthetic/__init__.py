"""Outbreaks with a known history: making one, and scoring a reconstruction against it."""
