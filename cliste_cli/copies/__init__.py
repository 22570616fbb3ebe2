"""Finds the pictures that a memory holds more than once. `retrieval` defines the terms."""
