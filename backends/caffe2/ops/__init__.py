"""How each op is written in Caffe2's operators. Importing a module enters its spellings."""

from irgraph.backends.caffe2.ops import elementwise, layers, loops, movement, reductions
from irgraph.backends.caffe2.ops.table import objection, spell_nodes

__all__ = ["elementwise", "layers", "loops", "movement", "objection", "reductions", "spell_nodes"]
