"""What a tensor can turn out to be, and the functions and loop bodies in which it is worked out."""
