"""Continual learning: training a codec further while it still reads and finds stored percepts.

base codec       the codec from which a run starts
encoding codec   the codec that encoded a stored percept; the base codec or one of its ancestors
generation       the stored percepts of one encoding codec
surrogate        a substitute for a stored picture's original, made from its readback
drift            the mean squared difference between a new readback and the encoding codec's
adapter          weight deltas with which a codec decodes, or encodes cues for, one generation
window           the central crop of a picture, or of its latents, that is loaded in its place
domain           a further set of pictures that is only evaluated, and never trained on
pilot run        a short training run that tests one replay weight
gate             a test on held-out data that the trained codec must pass
acuity           the gate on the reconstruction error of new pictures, or of a domain

Every MSE is on pixel values scaled to 0..1, unless it compares latents.
"""
