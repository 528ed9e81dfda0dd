"""Gamma passing rates: model inputs, training, prediction and the proof that a model may clear plans."""
