"""Lambda layers, whose Python bytecode is read and translated, and never run."""
