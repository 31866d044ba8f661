"""These need KerasHub and its release of Keras: run them with `make test-keras-hub`."""
