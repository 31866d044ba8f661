"""Calls of tensor functions as source text, so that each can be recorded or put in a Lambda.

x, y and the positive p are (batch, 5, 6); s is (batch, length, 6); i holds (batch, 5) integers in
[0, 5); m is a (batch, height, width, 3) image and f one of 7 by 10 pixels, both in (0, 1).
"""

import math

import numpy as np

SHAPES = {
    **dict.fromkeys("xyp", (5, 6)),
    "s": (None, 6),
    "i": (5,),
    "m": (None, None, 3),
    "f": (7, 10, 3),
}


def arrays(names, sample):
    rng = np.random.default_rng(sample)
    made = []
    for name in names:
        free = iter((9 + 3 * sample, 8 + 3 * sample))
        shape = (2 + sample, *(size or next(free) for size in SHAPES[name]))
        if name == "i":
            made.append(rng.integers(0, 5, shape).astype("int32"))
        else:
            values = rng.uniform(0.05, 0.95, shape) if name in "pmf" else rng.normal(0, 1.5, shape)
            made.append(values.astype("float32"))
    return made


def weights(*shape):
    return np.random.default_rng(math.prod(shape)).normal(0, 0.5, shape).astype("float32")


def each(pattern, names):
    return [pattern.replace("F", name) for name in names.split()]


def lines(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


KERAS_OPS = {
    "selections": lines("""
        ops.bincount(i[0]); ops.nonzero(x > 0); ops.segment_prod(x[0], i[0], 6)
        ops.segment_max(x[0], i[0], 6); ops.segment_min(x[0], i[0], 6)
    """),
    "operators": lines("""
        x + y; 2 - x; x * w(6); x / p; p ** x; x ** 2; -x; abs(x); x // p; x % p; i + 1; i / 2
        i * 0.5; (i - 3) // 2; (i - 3) % 2; x[:, :, 0] + i; x < y; x <= 0.5; x > y; x >= y
        (x > 0) & (y > 0); (x > 0) | (y > 0); (x > 0) ^ (y > 0); ~(x > 0); x @ w(6, 4)
    """),
    "with a number": [
        *each("ops.F(x, 300)", "less greater_equal equal not_equal mod fmod isclose"),
        *each("ops.F(x, -1)", "less_equal greater equal"),
        *each("ops.F(x, 0.1)", "greater equal mod arctan2 logaddexp logaddexp2"),
        *each("ops.F(3, x)", "less mod add subtract multiply divide maximum fmin"),
        *each("ops.F(x, 2.5)", "add multiply true_divide minimum floor_divide"),
    ],
    "unary": [
        *each("ops.F(x)", "exp expm1 exp2 sin cos tanh sinh cosh arctan arcsinh erf erfc floor"),
        *each("ops.F(x)", "ceil round trunc sign square cbrt sinc deg2rad rad2deg fabs absolute"),
        *each("ops.F(x)", "negative copy real conj conjugate stop_gradient"),
        *each("ops.F(p)", "log log1p log2 log10 sqrt rsqrt reciprocal tan arcsin arccos arctanh"),
        *each("ops.F(x / ops.round(y))", "isnan isinf isposinf isneginf isfinite"),
        *lines("ops.arccosh(p + 1); ops.round(x, 1); ops.sqrt(i); ops.logical_not(i)"),
        "ops.nan_to_num(ops.round(x) / ops.round(y), 1.0, 2.0, 3.0)",
    ],
    "binary": [
        *each("ops.F(x, y)", "maximum minimum fmax fmin arctan2 hypot logaddexp logaddexp2 fmod"),
        *each("ops.F(i, 2)", "equal not_equal true_divide floor_divide logical_and"),
        *lines("""
            ops.divide_no_nan(x, ops.round(y)); ops.heaviside(ops.round(x), y)
            ops.clip(x, -1, 0.5); ops.clip(i, 1, 3); ops.where(x > 0, y, 2.0); ops.where(i, 1, 0)
            ops.select([x > 1, y > 0], [x, y], 3.0); ops.isclose(x, y, 0.3, 0.5)
            ops.cast(x, "int32"); ops.cast(i, "bool"); ops.convert_to_tensor(i, "float32")
            ops.array(i, "float32"); ops.saturate_cast(x * 200, "uint8")
        """),
    ],
    "reductions": [
        *each("ops.F(s, 1)", "sum mean max min amax amin var std ptp logsumexp median average"),
        *each("ops.F(x, -1, keepdims=True)", "prod argmax argmin median"),
        *each("ops.F(x)", "sum argmax cumsum"),
        *each("ops.F(x > 1, 2)", "any all sum count_nonzero"),
        *lines("""
            ops.mean(i, 1); ops.max(x, (1, 2), initial=3.0); ops.moments(s, [1, 2], keepdims=True)
            ops.average(x, 1, weights=p); ops.norm(x, 1, 1); ops.norm(x, 3, -1, True)
            ops.norm(x, np.inf, 1); ops.norm(x[0])
            ops.cumsum(s, 1); ops.cumprod(x, 1); ops.diff(s, 2, 1)
            ops.top_k(x, 2); ops.sort(x, 1); ops.argsort(x); ops.quantile(s, 0.3, 1)
            ops.percentile(x, 80, (1, 2)); ops.nansum(ops.log(x), 1)
            ops.nanmean(ops.log(x), (1, 2))
        """),
    ],
    "shapes": lines("""
        ops.reshape(s, (-1, 3, 2)); ops.ravel(s); ops.expand_dims(s, (1, -1))
        ops.squeeze(x[:, :1], 1); ops.transpose(s, (0, 2, 1)); ops.transpose(x)
        ops.swapaxes(m, 1, 3); ops.moveaxis(m, (1, 2), (3, 1)); ops.concatenate([s, x], 1)
        ops.stack([x, y], 2); ops.hstack([x, y]); ops.vstack([x, y]); ops.dstack([i, i + 1])
        ops.append(x, y, 2); ops.unstack(x, axis=1); ops.split(s, 3, 2); ops.split(x, [1, 3], 1)
        ops.array_split(x, 3, 1); ops.hsplit(x, [2]); ops.dsplit(x, 2); ops.vsplit(x, [1])
        ops.tile(s, (1, 2, 3)); ops.tile(x, (2,)); ops.repeat(s, 2, 1)
        ops.repeat(x, [1, 0, 2, 1, 3], 1); ops.broadcast_to(ops.sum(x, 0), (3, 5, 6))
        ops.zeros_like(s); ops.ones_like(s, "int32"); ops.full_like(s, 2.5)
    """),
    "movement": lines("""
        ops.flip(s, 1); ops.flip(x); ops.fliplr(x); ops.flipud(x); ops.rot90(m, 1, (1, 2))
        ops.rot90(m, 2, (1, 2)); ops.rot90(m, 3, (1, 2)); ops.roll(x, (2, -1), (1, 2))
        ops.roll(s, -2, 1); ops.roll(x, 4); ops.pad(s, ((0, 0), (1, 2), (3, 0)), constant_values=2)
        ops.pad(s, ((0, 0), (1, 2), (3, 0)), "reflect"); ops.tril(s, 1); ops.triu(x, -1)
        ops.pad(x, ((0, 0), (1, 2), (3, 0)), "symmetric"); ops.diagonal(x, 2, 1, 2)
        ops.trace(x, -1, 1, 2)
    """),
    "indexing": lines("""
        s[:, -1]; s[:, 1:-2, ::2]; s[..., None, 3]; s[:, ::-1]; s[:, -2:1:-2]; x[0]; x[None, :, 2]
        ops.take(x, [4, -1, 0], 1); ops.take(w(5, 3), i, 0); ops.take(x, 7)
        ops.take_along_axis(x, i[:, :, None] - 2, 2); ops.slice(x, (0, 1, 2), (-1, 3, 2))
        ops.slice_update(x, (0, 1, 2), y[:, :2, :3]); ops.one_hot(i, 6); ops.one_hot(i, 4, 1)
        ops.multi_hot(i, 6); ops.digitize(x, np.array([-1.0, 0.0, 2.0]))
    """),
    "products": lines("""
        ops.matmul(s, ops.swapaxes(x, 1, 2)); ops.matmul(s, w(6)); ops.matmul(w(5), x)
        ops.dot(s, w(2, 6, 3)); ops.dot(s, w(6, 3)); ops.tensordot(x, w(5, 6, 2))
        ops.tensordot(x, w(3, 5), [[1], [1]]); ops.inner(s, w(4, 6)); ops.outer(x[0, 0], y[0])
        ops.vdot(x, y); ops.einsum("btc,bkc->bkt", s, x); ops.einsum("...c,cd", s, w(6, 2))
        ops.cdist(s, x); ops.cross(x[..., :3], y[..., 3:]); ops.segment_sum(x[0], i[0], 6)
    """),
    "activations": [
        *each("ops.F(x * 3)", "relu relu6 sigmoid softplus softsign silu swish log_sigmoid elu"),
        *each("ops.F(x * 3)", "leaky_relu hard_sigmoid hard_silu hard_swish selu gelu celu glu"),
        *each("ops.F(x)", "hard_tanh tanh_shrink hard_shrink soft_shrink sparse_plus squareplus"),
        *each("ops.F(x)", "sparse_sigmoid softmax log_softmax sparsemax"),
        *each("ops.F(x, 0.7)", "elu celu leaky_relu hard_shrink soft_shrink squareplus"),
        *each("keras.activations.F(x)", "relu gelu hard_sigmoid softmax exponential"),
        *lines("""
            ops.gelu(x, False); ops.softmax(s, 1); ops.softmax(x, (1, 2))
            ops.threshold(x, 0.5, 2.0); keras.activations.relu(x, 0.1, 1.5, 0.5)
        """),
    ],
    "networks": lines("""
        ops.normalize(s); ops.normalize(s, 1, 1); ops.rms_normalization(s, w(6))
        ops.layer_normalization(x, w(5), w(5), 1, 0.1); ops.layer_normalization(s, w(6))
        ops.batch_normalization(x, w(5), abs(w(5)), 1, w(5) + 1, w(5) - 1)
        ops.max_pool(m, (3, 2), 2, "same"); ops.average_pool(s, 3); ops.adaptive_max_pool(f, (7, 5))
        ops.adaptive_average_pool(f, (1, 2)); ops.conv(m, w(3, 2, 3, 4), (2, 1), "same")
        ops.conv(s, w(2, 6, 4), dilation_rate=2); ops.depthwise_conv(m, w(3, 2, 3, 2), 2)
        ops.separable_conv(m, w(3, 2, 3, 2), w(1, 1, 6, 4), padding="same")
        ops.conv_transpose(m, w(3, 2, 4, 3), 2, "same"); ops.space_to_depth(f[:, 1:], 2)
        ops.depth_to_space(ops.tile(m, (1, 1, 1, 4)), 2)
        ops.dot_product_attention(f, f[:, :4, :2], f[:, 3:, :2], scale=2.0, is_causal=True)
        ops.dot_product_attention(f, f, f * f, f[:, None, :, :7, 0], f[:, None, :, :7, 1] > 0.5)
    """),
    "images": lines("""
        ops.image.resize(m, (5, 13)); ops.image.resize(m, (5, 13), "nearest")
        ops.image.resize(f[0], (4, 6), "lanczos3", True); ops.image.rgb_to_grayscale(m)
        ops.image.resize(f, (6, 4), crop_to_aspect_ratio=True); ops.image.rgb_to_hsv(m)
        ops.image.resize(f, (6, 4), pad_to_aspect_ratio=True, fill_value=2.0)
        ops.image.resize(f, (4, 5), data_format="channels_first"); ops.image.hsv_to_rgb(m)
        ops.image.pad_images(f, 1, 2, 3, None, None, 15); ops.image.extract_patches(m, (2, 3))
        ops.image.crop_images(f, 1, None, 2, 3, None, 5); ops.image.sobel_edges(m)
        ops.image.extract_patches(m, 3, 2, padding="same")
        ops.image.gaussian_blur(m, (3, 4), (0.8, 1.5))
    """),
    "frames": lines("""
        ops.extract_sequences(s[..., 0], 4, 2); ops.stft(s[..., 0], 5, 2, 8); ops.stft(x, 4, 1, 4)
        ops.stft(s[..., 0], 4, 3, 7, "hamming", False); ops.stft(s[..., 0], 4, 2, 6, None)
    """),
    "transforms": lines("""
        ops.fft((x, y)); ops.fft2((x, y)); ops.ifft2((x, y)); ops.rfft(x); ops.rfft(x, 9)
        ops.irfft(ops.rfft(x))
    """),
}

TENSORFLOW = {
    "selections": [
        *lines("tf.boolean_mask(x, i > 1); tf.unique(i[0])"),
        *each("tf.math.unsorted_segment_F(x[0], i[0], 6)", "max min prod"),
    ],
    "rarities": [
        *each("tf.math.F(tf.round(x), p)", "xdivy xlogy xlog1py multiply_no_nan"),
        *lines("""
            tf.truncatediv(x, p); tf.compat.v1.where(x[:, 0, 0] > 0, x, y); tf.linalg.diag(x)
            tf.compat.v1.image.resize_bicubic(m, [5, 13]); tf.reverse_sequence(x, i[:, 0], 1)
            tf.image.grayscale_to_rgb(m[:, :, :, :1]); tf.scatter_nd(i[:, :1], x, (7, 5, 6))
            tf.tensor_scatter_nd_update(x[0], [[3], [1]], y[0, :2])
        """),
    ],
    "operators": lines("""
        x + y; 2 - x; x * w(6); x / p; p ** x; -x; abs(x); x // p; x % p; i + 1; (i - 3) // 2
        x < y; x <= 0.5; x > y; x >= y; (x > 0) & (y > 0); (x > 0) | (y > 0)
        (x > 0) ^ (y > 0); ~(x > 0); x @ w(6, 4); s[:, -1]; s[:, 1:-2, ::2]; s[..., None, 3]
        s[:, ::-1]; s[:, : tf.shape(s)[1] - 3]; s[:, : tf.shape(s)[1] - 10]
        s[:, tf.shape(s)[1] // 2]
    """),
    "mathematics": [
        *each("tf.math.F(x)", "exp expm1 sin cos tanh sinh cosh atan asinh erf erfc floor ceil"),
        *each("tf.math.F(x)", "round sign square negative sigmoid softplus log_sigmoid"),
        *each("tf.math.F(p)", "log log1p sqrt rsqrt reciprocal tan asin acos atanh"),
        *each("tf.math.F(x / tf.round(y))", "is_nan is_inf is_finite"),
        *each("tf.math.F(x, y)", "add subtract multiply divide maximum minimum atan2 floormod"),
        *each("tf.math.F(x, y)", "squared_difference divide_no_nan"),
        *lines("""
            tf.acosh(p + 1); tf.add_n([x, y, p]); tf.clip_by_value(x, -1, 0.5); tf.identity(x) + 1
            tf.where(x > 0, y, 2.0); tf.cast(x, tf.int32); tf.scalar_mul(2.0, x)
            tf.stop_gradient(x) + 1
        """),
    ],
    "reductions": [
        *each("tf.math.reduce_F(s, 1)", "sum mean max min variance std logsumexp"),
        *each("tf.reduce_F(x > 1, [1], True)", "any all"),
        *lines("""
            tf.reduce_prod(x, -1, keepdims=True); tf.reduce_mean(i, 1); tf.argmax(x)
            tf.argmin(x, 2, tf.int32); tf.cumsum(s, 1, True, True); tf.norm(x, axis=1)
            tf.math.top_k(x, 2).values; tf.sort(x, 1, "DESCENDING"); tf.argsort(x)
            tf.math.count_nonzero(i, 1); tf.math.l2_normalize(s, 1)
        """),
    ],
    "shapes": lines("""
        tf.reshape(s, [tf.shape(s)[0], -1, 2]); tf.expand_dims(s, 1); tf.squeeze(x[:, :1], [1])
        tf.transpose(s, [0, 2, 1]); tf.concat([s, x], 1); tf.stack([x, y], 2); tf.split(s, 3, 2)
        tf.unstack(x, axis=1); tf.split(x, [1, -1, 2], 1); tf.tile(s, [1, 2, 3]); tf.zeros_like(s)
        tf.repeat(s, 2, 1); tf.reverse(s, [1]); tf.roll(x, 2, 1); tf.ones(tf.shape(s)[:2])
        tf.pad(s, [[0, 0], [1, 2], [3, 0]], "REFLECT"); tf.fill(tf.shape(s), 2.5)
        tf.range(1, tf.shape(s)[1], 2); tf.broadcast_to(x[:, :1], tf.shape(s))
        tf.linalg.band_part(x, 1, 2); tf.linalg.matrix_transpose(s); tf.linalg.trace(x)
        tf.size(s) + i; tf.gather(x, [4, 0], axis=1); tf.gather(x, i, batch_dims=1)
        tf.gather_nd(x, i[:, :, None], 1); tf.slice(s, [0, 1, 2], [-1, 3, 2]); tf.one_hot(i, 6)
        tf.one_hot(i, 4, 2.0, -1.0, 1); tf.sequence_mask(i[:, 0], 6)
    """),
    "networks": [
        *each("tf.nn.F(x * 3)", "relu relu6 elu selu silu softsign gelu leaky_relu softmax"),
        *lines("""
            tf.nn.gelu(x, True); tf.nn.leaky_relu(x, 0.4); tf.nn.log_softmax(x, 1)
            tf.nn.bias_add(x, w(6)); tf.matmul(s, x, transpose_b=True); tf.tensordot(s, w(6, 2), 1)
            tf.signal.frame(s, 4, 3, True, 2.0, 1)
            tf.nn.depth_to_space(tf.tile(m, [1, 1, 1, 4]), 2)
            tf.nn.space_to_depth(f[:, 1:], 2); tf.image.resize(m, [5, 13], "area")
            tf.image.resize(m, tf.shape(m)[1:3] * 2); tf.image.rgb_to_grayscale(m)
            tf.image.grayscale_to_rgb(m[..., :1]); tf.image.flip_left_right(m)
            tf.image.flip_up_down(m); tf.compat.v1.image.resize_bilinear(m, [5, 13], True)
            tf.nn.lrn(m, 1, 2, 0.3, 0.75); tf.image.per_image_standardization(m)
            tf.compat.v1.image.resize_nearest_neighbor(m, [5, 13]); tf.signal.frame(x, 4, 2)
        """),
    ],
}

BACKEND = {
    "elements": [
        *each("K.F(x * 3)", "abs exp sin cos tanh sqrt square round sign relu elu sigmoid softmax"),
        *each("K.F(x * 3)", "hard_sigmoid softplus softsign zeros_like ones_like stop_gradient"),
        *each("K.F(x, y)", "maximum minimum equal not_equal less greater greater_equal"),
        *lines("""
            K.log(p + K.epsilon()); K.pow(p, 3); K.clip(x, 0.5, None); K.relu(x, 0.1, 1.5, 0.5)
            K.cast(i, K.floatx()); K.switch(i > 2, x, y); K.bias_add(x, K.constant(w(6)))
            keras.activations.hard_sigmoid(x); keras.backend.relu(x, max_value=6)
        """),
    ],
    "axes": [
        *each("K.F(s, axis=1)", "sum mean max min var std l2_normalize cumsum"),
        *each("K.F(x)", "argmax argmin batch_flatten flatten expand_dims transpose"),
        *lines("""
            K.prod(x, -1, True); K.any(x > 1, 1); K.all(x > -1, 1); K.mean(x > 0, 1)
            K.concatenate([x, y]); K.stack([x, y], 1); K.squeeze(x[:, :1], 1); K.reverse(s, 1)
            K.permute_dimensions(s, (0, 2, 1)); K.reshape(s, (K.shape(s)[0], -1)); K.one_hot(i, 6)
            K.repeat(x[:, 0], 3); K.repeat_elements(x, 2, 1); K.tile(x, [1, 2, 1])
            K.dot(s, K.constant(w(6, 2))); K.batch_dot(s, x, 2); K.batch_dot(x[:, 0], y[:, 1])
            K.batch_dot(x, K.permute_dimensions(s, (0, 2, 1))); K.gather(K.constant(w(5, 2)), i)
            K.resize_images(m, 2, 3, "channels_last", "bilinear")
            K.arange(6.0, dtype=x.dtype) + x
            K.conv2d(m, K.constant(w(3, 2, 3, 4)), padding="same")
        """),
    ],
    "python": lines("""
        x / 127.5 - 1.0; x / np.sqrt(K.int_shape(x)[-1]); x * math.pi + math.log(2); i == 2; i != 2
        x - np.array([1, 2, 3, 4, 5, 6]) / 2; x * float(len(x.shape)); x * 2 ** -1
        x[:, : x.shape[1] // 2, int(0.4 * 6)]; K.reshape(x, (-1, np.prod(x.shape[1:])))
        K.reshape(x, [-1] + x.get_shape().as_list()[1:] + [1]); sum([x, y, p]); x[..., np.newaxis]
        K.reshape(x, (-1, *K.int_shape(x)[:0:-1])); K.cast(i, x.dtype) * max(2, 3, 1)
        s / K.cast(K.shape(s)[1], "float32"); tf.einsum("btc,bkc->bkt", s, x)
        x[:, slice(1, 3)] * np.float32(0.5)
    """),
}
