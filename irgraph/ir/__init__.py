"""The IR as data: sizes, types, tensors and graphs. Its public names are in `irgraph`."""
