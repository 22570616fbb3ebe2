"""The parts of `predict_video`: the main loop, the detection pipeline and the export of clips."""
