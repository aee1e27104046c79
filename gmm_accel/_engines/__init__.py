"""Engines turn a block of rows into statistics or scores."""
