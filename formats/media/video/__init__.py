"""Video input and output through PyAV: listing, decoding, encoding, and extraction of clips."""
