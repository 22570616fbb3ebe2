"""Keypoint matching, which finds a copy at any scale, rotation and perspective."""
