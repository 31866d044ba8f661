"""From a model's records to a graph, one layer after another."""
