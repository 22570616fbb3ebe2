"""Changing some pixels of a picture file while preserving its other pixels and its metadata.

The hole is the set of pixels to replace. A preview is a smaller copy of the picture, embedded in
its metadata. A loss is a description, for the log, of something that the output does not preserve.
"""
