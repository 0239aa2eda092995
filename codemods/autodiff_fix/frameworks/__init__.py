"""Tables of what TensorFlow, Keras and PyTorch calls mean. No other stage knows their names."""
