"""One decoder module for each family of picture formats, and the parsers that they share.

A decoder module implements `raster.FormatDecoder`. It is imported when the first file of its
format is read. It changes no library's settings, except that it may add a `logging.NullHandler`.
"""
