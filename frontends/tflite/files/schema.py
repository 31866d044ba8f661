"""The numbers that TFLite's schema gives to types, operators and options."""

from __future__ import annotations

TENSOR_TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905

_STABLEHLO = """
    LOGISTIC ADD DIVIDE MULTIPLY MAXIMUM RESHAPE CLAMP CONCATENATE BROADCAST_IN_DIM CONVOLUTION
    SLICE CUSTOM_CALL REDUCE ABS AND COSINE EXPONENTIAL FLOOR LOG MINIMUM NEGATE OR POWER REMAINDER
    RSQRT SELECT SUBTRACT TANH SCATTER COMPARE CONVERT DYNAMIC_SLICE DYNAMIC_UPDATE_SLICE PAD IOTA
    DOT_GENERAL REDUCE_WINDOW SORT WHILE GATHER TRANSPOSE
""".split()  # noqa: SIM905

BUILTINS = f"""
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT {" ".join(f"STABLEHLO_{name}" for name in _STABLEHLO)} DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
""".split()

SECOND_UNION = 256
"""The schema has run out of numbers for options. Those of its second union count from here."""

_WINDOW = "padding:b stride_w:i stride_h:i"
_DILATIONS = "dilation_w:i=1 dilation_h:i=1"
_CLIPS = "activation:b cell_clip:f proj_clip:f"

# The operators, the number of their table of options, and its fields. A field is a byte, an int,
# a float, a string, or a vector of Ints or Floats. `_` has no effect on what is computed, and
# the fields that end in `subgraph` are indices of subgraphs.
_OPTIONS = (
    ("CONV_2D", 1, f"{_WINDOW} activation:b {_DILATIONS} _"),
    ("DEPTHWISE_CONV_2D", 2, f"{_WINDOW} depth_multiplier:i activation:b {_DILATIONS}"),
    ("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", 5, f"{_WINDOW} width:i height:i activation:b"),
    ("SVDF", 6, "rank:i activation:b asymmetric:b"),
    ("RNN", 7, "activation:b asymmetric:b"),
    ("FULLY_CONNECTED", 8, "activation:b weights_format:b keep_num_dims:b asymmetric:b _"),
    ("SOFTMAX", 9, "beta:f"),
    ("CONCATENATION", 10, "axis:i activation:b"),
    ("ADD", 11, "activation:b _"),
    ("L2_NORMALIZATION", 12, "activation:b"),
    ("LOCAL_RESPONSE_NORMALIZATION", 13, "radius:i bias:f alpha:f beta:f"),
    ("LSTM", 14, f"{_CLIPS} kernel_type:b asymmetric:b"),
    ("RESIZE_BILINEAR", 15, "_ _ align_corners:b half_pixel_centers:b"),
    ("RESHAPE", 17, "new_shape:I"),
    ("SPACE_TO_DEPTH", 19, "block_size:i"),
    ("MUL", 21, "activation:b"),
    ("GATHER", 23, "axis:i batch_dims:i"),
    ("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", 27, "keep_dims:b"),
    ("SUB", 28, "activation:b _"),
    ("DIV", 29, "activation:b"),
    ("SQUEEZE", 30, "squeeze_dims:I"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", 31, "time_major:b activation:b asymmetric:b"),
    ("STRIDED_SLICE", 32, "begin:i end:i ellipsis:i new_axis:i shrink_axis:i offset:b"),
    ("SPLIT", 35, "num_splits:i"),
    ("CAST", 37, "_ _"),
    ("ARG_MAX", 40, "_"),
    ("TRANSPOSE_CONV", 49, f"{_WINDOW} activation:b _"),
    ("SPARSE_TO_DENSE", 50, "_"),
    ("SHAPE", 55, "_"),
    ("ARG_MIN", 57, "_"),
    ("FAKE_QUANT", 58, "min:f max:f num_bits:i narrow_range:b"),
    ("PACK", 59, "_ axis:i"),
    ("ONE_HOT", 61, "axis:i"),
    ("UNPACK", 64, "_ axis:i"),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", 69, f"{_CLIPS} merge_outputs:b time_major:b=1 asymmetric:b"),
    ("BIDIRECTIONAL_SEQUENCE_RNN", 70, "time_major:b activation:b merge_outputs:b asymmetric:b"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 71, f"{_CLIPS} time_major:b asymmetric:b diagonal:b"),
    ("RESIZE_NEAREST_NEIGHBOR", 74, "align_corners:b half_pixel_centers:b"),
    ("LEAKY_RELU", 75, "alpha:f"),
    ("MIRROR_PAD", 77, "mode:b"),
    ("SPLIT_V", 79, "_"),
    ("UNIQUE", 80, "_"),
    ("REVERSE_SEQUENCE", 87, "seq_dim:i batch_dim:i"),
    ("IF", 92, "then_subgraph:i else_subgraph:i"),
    ("WHILE", 93, "cond_subgraph:i body_subgraph:i"),
    ("DEPTH_TO_SPACE", 94, "block_size:i"),
    ("BATCH_MATMUL", 101, "adj_x:b adj_y:b asymmetric:b"),
    ("CUMSUM", 102, "exclusive:b reverse:b"),
    ("CALL_ONCE", 103, "init_subgraph:i"),
    (
        "CONV_3D CONV_3D_TRANSPOSE",
        106,
        f"padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i=1 {_DILATIONS}",
    ),
    ("HASHTABLE", 107, "table_id:i _ _"),
    ("MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", 114, "_ _"),
    ("VAR_HANDLE", 111, "container:s shared_name:s"),
    ("BUCKETIZE", 115, "boundaries:F"),
    ("GELU", 116, "approximate:b"),
    ("STABLEHLO_COMPOSITE", SECOND_UNION + 21, "_ decomposition_subgraph:i _ _ _"),
)
OPTIONS = {op: (number, fields.split()) for ops, number, fields in _OPTIONS for op in ops.split()}
