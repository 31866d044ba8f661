"""Building, folding, evaluating and rewriting graphs: the tools that need the ops."""
