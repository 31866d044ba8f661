"""The IR: types, graphs, text, evaluation and rewriting. Its public names are in `irgraph`."""
