"""Inpainting by patch synthesis and kriging, and the dictionary of atoms that can assist it.

A hole is a set of hidden pixels to fill. Colours are in 8-bit levels (0..255) unless stated.
"""
