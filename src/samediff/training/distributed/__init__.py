"""Training and inference on Ray's workers. Importing this package does not import Ray."""
