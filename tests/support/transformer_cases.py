"""The cases of the ops of a transformer."""

from irgraph import ops
from tests.support.op_cases import _op, case

for label, groups, bias in (("", 4, "n,1,1,t"), ("_grouped", 2, "1,4,3,t"), ("_plain", 1, "")):
    case(
        f"attention{label}",
        _op(ops.Attention, scale=0.5 if groups == 4 else 0.7),
        "f32[n,4,3,4]",
        f"f32[n,{groups},t,4]",
        f"f32[n,{groups},t,5]",
        *([f"f32[{bias}]"] if bias else []),
    )
case("rms_norm", lambda b, x: ops.RMSNorm(x, b.weight(6), epsilon=0.1), "f32[n,t,6]")
case("rms_norm_free", _op(ops.RMSNorm, epsilon=0.1), "f32[n,t]")
case("rotary", _op(ops.Rotary), "f32[n,t,2,6]", "f32[1,t,1,3]", "f32[1,t,1,3]")
case("rotary_heads_first", _op(ops.Rotary), "f32[n,2,t,6]", "f32[n,1,t,3]", "f32[n,1,t,3]")
