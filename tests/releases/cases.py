"""Small models as source text, so that any release can try to build them."""

import re

from tests.keras import function_cases, layer_cases
from tests.keras.function_cases import each, lines

INPUTS = {
    **{
        name: ((None, *shape), "int32" if name == "i" else "float32", "unit" * (name in "pmf"))
        for name, shape in function_cases.SHAPES.items()
    },
    "q": ((None, 5, 4), "float32", "padded"),
    "r": ((None, 7, 4), "float32", "padded"),
    "ids": ((None, 5), "int32", "padded"),
    "square": ((None, 3, 4), "float32", "padded"),
    "h": ((None, 3), "float32", ""),
    "tiny": ((None, 5, 4, 3), "float32", "tiny"),
    "pixels": ((None, 7, 10, 3), "uint8", "pixels"),
    "column": ((None, 1), "int32", ""),
}
SETUP = """
def masked(x): return L.Masking()(x)
def after(x): return L.SimpleRNN(3, return_sequences=True)(x)
def nested(layer, x):
    inner = L.Input(batch_shape=tuple(keras.backend.int_shape(x) if ops is None else x.shape))
    return keras.Model(inner, layer(inner))
"""

# Whether each hands its mask on shows in the recurrent layer after it.
_MASKED_UNARY = """ReLU(); LeakyReLU(); ELU(); PReLU(); ThresholdedReLU(); Softmax(); Dense(3)
Activation('tanh'); Dropout(0.5); SpatialDropout1D(0.5); GaussianNoise(1.0); GaussianDropout(0.5)
AlphaDropout(0.5); ActivityRegularization(); BatchNormalization(); LayerNormalization()
UnitNormalization(); GroupNormalization(2); RMSNormalization(); Normalization(); Rescaling(2.0, 1.0)
Conv1D(3, 1); MaxPooling1D(1); Reshape((5, 4)); Permute((1, 2)); Identity(); Masking(1.0)
EinsumDense('abc,cd->abd', (None, 3), bias_axes='d'); Lambda(lambda t: t + 1)
TimeDistributed(L.Dense(3)); TimeDistributed(L.Lambda(lambda t: t + 1))
GRU(3, return_sequences=True); Bidirectional(L.GRU(2, return_sequences=True))"""
MASKS = [
    *(f"after(L.{layer}(masked(q)))" for layer in lines(_MASKED_UNARY)),
    *(
        f"after(L.{kind}()({pair}))"
        for kind in ("Add", "Multiply", "Maximum", "Average", "Concatenate")
        for pair in (
            "[masked(q), q]",
            "[masked(q), masked(q)]",
            "[masked(q), masked(L.Cropping1D((1, 1))(r))]",
        )
    ),
    *lines("""
        after(L.Concatenate(1)([masked(q), masked(r)])); after(L.Concatenate(1)([masked(q), r]))
        after(L.Dot(2)([masked(q), masked(r)])); after(L.Embedding(5, 3, mask_zero=True)(ids))
        L.GlobalAveragePooling1D()(masked(q)); L.GlobalMaxPooling1D()(masked(q))
        after(nested(L.Dense(3), q)(masked(q))); nested(after, q)(masked(q))
        after(nested(masked, q)(q)); after(masked(q) + 1.0)
    """),
]
_OPTIONS = """return_sequences=True; return_state=True; return_sequences=True, go_backwards=True
return_sequences=True, unroll=True; return_sequences=True, zero_output_for_mask=True"""
RECURRENT = [
    *(
        f"L.{kind}(3, {options})(masked(q))"
        for kind in ("LSTM", "GRU")
        for options in lines(_OPTIONS)
    ),
    *(f"L.Bidirectional(L.SimpleRNN(3, {options}))(masked(q))" for options in lines(_OPTIONS)),
    *(f"L.SimpleRNN(3, {options})(masked(q), initial_state=[h])" for options in lines(_OPTIONS)),
    *lines("""
        L.GRU(3, reset_after=False)(q); L.GRU(3, reset_after=True)(q); L.LSTM(3, use_bias=False)(q)
        L.RNN([L.GRUCell(2), L.LSTMCell(3)], return_sequences=True)(masked(q))
        L.RNN([L.GRUCell(2), L.LSTMCell(3)], return_state=True)(q)
        L.ConvLSTM2D(2, 2, return_sequences=True)(masked(L.Reshape((5, 2, 2, 1))(q)))
        L.TimeDistributed(L.GRU(2))(L.Reshape((5, 2, 2))(q)); L.TimeDistributed(L.Conv1D(2, 3))(f)
    """),
]
ATTENTION = [
    *(
        f"after(L.{layer}({arguments}))"
        for layer in ("Attention()", "Attention(use_scale=True)", "AdditiveAttention()")
        for arguments in lines("""
            [q, r]; [masked(q), masked(r)]; [q, masked(r)]; [masked(q)] * 2, use_causal_mask=True
            [q, masked(L.Lambda(lambda t: t * 0)(r))]
        """)
    ),
    *(
        f"after(L.{layer}({arguments}))"
        for layer in lines("""
            MultiHeadAttention(2, 3); MultiHeadAttention(2, 3, dropout=0.5)
            GroupQueryAttention(3, 4, 2); GroupQueryAttention(3, 4, 2, dropout=0.5)
        """)
        for arguments in lines("""
            q, r; masked(q), masked(r); q, masked(r); *[masked(q)] * 2, use_causal_mask=True
        """)
    ),
    # As many queries as samples, so that a mask without an axis for the queries fits too.
    "after(L.Attention()([masked(square), masked(r)]))",
    "(lambda t: after(L.Add()([t, L.MultiHeadAttention(2, 3)(t, t)])))(masked(q))",
    "(lambda t: [L.MultiHeadAttention(2, 3)(t, t), after(t)])(masked(q))",
    "L.MultiHeadAttention(2, 3)(masked(q), masked(r), return_attention_scores=True)",
    "L.MultiHeadAttention(2, 3, attention_axes=(1, 2))(f, f)",
]
_ZERO_VARIANCE = "L.BatchNormalization(epsilon=1e-8{})({}, training=True)"
EDGES = [
    *(_ZERO_VARIANCE.format("", x) for x in ("tiny", "L.Flatten()(tiny)")),
    *lines("""
        L.BatchNormalization()(f, training=True); L.BatchNormalization()(x, training=False)
        L.BatchNormalization(trainable=False)(f, training=True)
        nested(L.BatchNormalization(), x)(x, training=True); L.Dropout(0.0)(x, training=True)
        L.LayerNormalization(epsilon=1e-12)(tiny); L.UnitNormalization()(tiny)
        L.Dot(-1, normalize=True)([L.Flatten()(tiny)] * 2); L.Dot(-1)([f, f]); L.Dot(2)([f, f])
        L.Dot((3, 2))([f, L.Permute((1, 3, 2))(f)]); L.Dot((1, 2))([x, L.Permute((2, 1))(y)])
        L.Resizing(4, 6)(pixels); L.Resizing(4, 6, 'nearest')(pixels); L.CenterCrop(4, 5)(pixels)
        L.CenterCrop(9, 5)(pixels); L.UpSampling2D(interpolation='bilinear')(pixels)
        L.CategoryEncoding(5, 'one_hot')(column); L.CategoryEncoding(5, 'multi_hot')(column)
        L.IntegerLookup(vocabulary=[3, 1], output_mode='one_hot')(column)
        L.Embedding(3, 2)(ids); L.Embedding(3, 2, mask_zero=True)(column)
        L.RandomFlip()(f); L.RandomZoom(0.2)(pixels); L.RandomContrast(0.2)(f)
        L.RandomBrightness(0.2)(f); L.RandomRotation(0.2)(f); L.RandomTranslation(0.2, 0.2)(f)
        L.Equalization()(pixels); L.Solarization()(f); L.RandomGrayscale()(f)
        L.MelSpectrogram(16, 4, num_mel_bins=3)(L.Flatten()(f))
        L.STFTSpectrogram('psd', 8, 4)(L.Reshape((210, 1))(f))
    """),
]
# Two axes are equally long, so a bias or a column would fit the wrong one.
_FIRST = "3, 1, data_format='channels_first')(f)"
EQUAL_AXES = lines(f"""
    L.Conv2D({_FIRST}; L.Conv2DTranspose({_FIRST}; L.SeparableConv2D({_FIRST}
    L.DepthwiseConv1D(1, data_format='channels_first')(L.Cropping1D((0, 3))(r))
    L.Conv1D(4, 2, padding='causal', data_format='channels_first')(q)
    L.EinsumDense('abc,cd->abd', (5, 5), bias_axes='b')(q)
    L.Cropping1D((0, 1))(q) + w(4, 1); L.Cropping1D((0, 1))(q) + w(1, 4, 1); h + w(1, 1, 3)
    L.Permute((2, 1))(L.Dense(1)(q)) + w(5, 1); L.Dense(1)(q) + w(5); q + w(5, 1)
""")
OLD_LAMBDAS = [
    *each("tf.F(x)", "linalg.transpose matrix_transpose linalg.matrix_transpose transpose"),
    *lines("K.batch_dot(f, f, axes=[3, 3]); K.batch_dot(x, y, axes=2); K.hard_sigmoid(x)"),
    *lines("K.resize_images(f, 2, 3, 'channels_last', 'bilinear'); K.l2_normalize(x)"),
    *lines("tf.image.resize(f, [4, 6]); tf.image.resize_images(f, [4, 6]); K.softmax(x)"),
]


def _names(code):
    return [name for name in INPUTS if re.search(rf"(?<![\w.']){name}(?![\w'=(])", code)]


def _case(code):
    return {"inputs": {name: INPUTS[name] for name in _names(code)}, "setup": SETUP, "code": code}


def _in_lambda(call):
    names = _names(call)
    if len(names) == 1:
        return _case(f"L.Lambda(lambda {names[0]}: {call})({names[0]})")
    for position, name in enumerate(names):
        call = re.sub(rf"(?<![\w.']){name}(?![\w'=(])", f"t[{position}]", call)
    return _case(f"L.Lambda(lambda t: {call})([{', '.join(names)}])")


def _of_layer(case):
    shapes = case.shape if isinstance(case.shape, list) else [case.shape]
    inputs = {f"x{index}": (shape, case.dtype, "") for index, shape in enumerate(shapes)}
    argument = f"[{', '.join(inputs)}]" if isinstance(case.shape, list) else "x0"
    options = ", ".join(f"{key}={value!r}" for key, value in case.options.items())
    code = f"L.{case.kind}({options})({argument})"
    if "output_padding" in options:  # Some files show it only in what the next layer is given.
        code = f"L.Activation('linear')({code})"
    return {"inputs": inputs, "setup": "", "code": code}


def cases_for(is_keras3):
    own = layer_cases.KERAS3_ONLY if is_keras3 else layer_cases.KERAS2_ONLY
    cases = list(map(_of_layer, layer_cases.COMMON + own))
    cases += map(_case, MASKS + RECURRENT + ATTENTION + EDGES + EQUAL_AXES)
    groups = function_cases.KERAS_OPS if is_keras3 else function_cases.BACKEND
    calls = [call for group in groups.values() for call in group]
    if is_keras3:
        return cases + list(map(_case, calls))
    return cases + [_in_lambda(call) for call in calls + OLD_LAMBDAS if "w(" not in call]
