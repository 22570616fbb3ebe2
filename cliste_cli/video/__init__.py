"""Online video prediction (entry point: `predictor`) and event detection (`events`).

The belief is the denoised frame, surprise is the prediction's error, and the gaze is a point that
follows the error's peak. A dream feeds the predictions back as input. See docs/video.md.
"""
