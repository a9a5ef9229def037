"""Turns what a tool returned, or why it did not run, into text for the model."""
