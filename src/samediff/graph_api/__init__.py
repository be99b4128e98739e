"""What builds a graph: `Op`, `Variable`, the registry, and the recording of sub-graphs."""
