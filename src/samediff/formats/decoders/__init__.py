"""Language models: each reader gives a `Decoder`, from which one builder makes the graph."""
