"""Encoders that turn an `EditablePicture` into the bytes of a file.

The samples must already be in a layout that the format supports. An encoder appends a description
of whatever else it cannot preserve to `picture.metadata.losses`.
"""
