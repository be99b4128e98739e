"""Image ops, with TensorFlow's meaning. Channels come last."""
