"""The memory store: percepts, their search index, and the codecs and bindings that made them.

See memory.txt, packed.txt, index.txt and synced.txt in man/stores for the format.
"""
