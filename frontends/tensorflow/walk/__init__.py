"""From a model's records to a graph, starting at the outputs."""
