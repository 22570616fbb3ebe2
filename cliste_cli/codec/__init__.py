"""The learned encoder and decoder, and their training."""
