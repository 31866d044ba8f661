"""From records to a graph. Start reading at `lifting.py`."""
