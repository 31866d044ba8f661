"""`--precision int8`: choosing the layers, measuring their ranges, rounding, and reporting."""
