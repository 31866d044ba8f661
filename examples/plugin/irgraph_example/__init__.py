"""An irgraph plugin with an op, a Keras converter and a pass."""
