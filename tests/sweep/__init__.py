"""Every converter on every dtype that its framework accepts, at the values where formulas fail."""
