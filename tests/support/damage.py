"""What a damaged file may cause."""

from contextlib import contextmanager

import irgraph


@contextmanager
def may_be_refused():
    """Any error of irgraph's is accepted, except the one that owns up to a bug."""
    try:
        yield
    except irgraph.InternalError:
        raise
    except irgraph.IRGraphError:
        pass
