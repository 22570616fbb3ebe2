"""Generators that look a query up in an index, and return unverified positions of it."""
