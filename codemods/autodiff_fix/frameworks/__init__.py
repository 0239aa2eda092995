"""Tables of what TensorFlow, Keras and PyTorch calls mean."""
