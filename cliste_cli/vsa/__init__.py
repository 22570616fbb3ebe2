"""The vector symbolic architecture: binding latents into percepts, and coding them for storage."""
