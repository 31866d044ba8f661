"""The built-in converters. A module registers its own when it is imported."""
