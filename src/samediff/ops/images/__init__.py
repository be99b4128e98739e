"""Image ops, with TensorFlow's meaning. Channels come last.

Args:
    images: A tensor of shape (..., height, width, channels).
"""
