"""Seeded generators of synthetic pictures, cues and video scenes."""
