"""The physics and machine learning: arrays in, frozen results out, no Django."""
