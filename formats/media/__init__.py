"""Listing, reading and writing pictures, masks and video."""
