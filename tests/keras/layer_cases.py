"""Every feed-forward layer, with each option that matters at inference."""

from dataclasses import dataclass, field

SEQUENCE = (None, 9, 4)
IMAGE = (None, 9, 8, 4)
VOLUME = (None, 5, 7, 6, 2)
FREE_SEQUENCE = (None, None, 4)
FREE_IMAGE = (None, None, None, 4)
FIRST = {"data_format": "channels_first"}

ACTIVATION_NAMES = """elu exponential gelu hard_sigmoid leaky_relu linear log_softmax mish relu
relu6 selu sigmoid softmax softplus softsign swish tanh"""
KERAS3_ACTIVATION_NAMES = """celu glu hard_shrink hard_silu hard_tanh log_sigmoid soft_shrink
sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"""


@dataclass(frozen=True)
class Case:
    """One layer on its inputs. A list of shapes makes a list of inputs."""

    kind: str
    shape: tuple | list
    options: dict = field(default_factory=dict)
    dtype: str = "float32"

    def __str__(self):
        options = ",".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.kind}({options}){self.shape}{self.dtype}".replace(" ", "").removesuffix(
            "float32"
        )

    def build(self, keras):
        shapes = self.shape if isinstance(self.shape, list) else [self.shape]
        inputs = [keras.Input(batch_shape=shape, dtype=self.dtype) for shape in shapes]
        inputs = inputs if isinstance(self.shape, list) else inputs[0]
        return keras.Model(inputs, getattr(keras.layers, self.kind)(**self.options)(inputs))


def case(kind, shape, dtype="float32", **options):
    return Case(kind, shape, options, dtype)


def conv(kind, shape, kernel_size, **options):
    filters = {} if kind.startswith("Depthwise") else {"filters": 6}
    return case(kind, shape, **filters, kernel_size=kernel_size, **options)


CONVOLUTIONS = [
    conv("Conv1D", FREE_SEQUENCE, 3, padding="causal", dilation_rate=2),
    conv("Conv1D", SEQUENCE, 4, padding="same", strides=2, use_bias=False),
    conv("Conv1D", (None, 4, 9), 2, padding="causal", **FIRST),
    conv("Conv2D", IMAGE, (3, 2), activation="relu"),
    conv("Conv2D", FREE_IMAGE, (3, 4), padding="same", strides=(2, 3)),
    conv("Conv2D", IMAGE, (2, 3), padding="same", dilation_rate=(3, 2)),
    conv("Conv2D", IMAGE, (1, 2), strides=3, groups=2),
    conv("Conv2D", (None, 4, 9, 8), (3, 2), padding="same", strides=2, **FIRST),
    conv("Conv3D", VOLUME, (2, 3, 1), padding="same", strides=(1, 2, 2)),
    conv("Conv3D", (None, 2, 5, 7, 6), (2, 3, 1), **FIRST),
    conv("DepthwiseConv1D", FREE_SEQUENCE, 3, depth_multiplier=2, padding="same", strides=2),
    conv("DepthwiseConv2D", IMAGE, (3, 2), depth_multiplier=3, dilation_rate=2),
    conv("DepthwiseConv2D", (None, 4, 9, 8), (3, 2), padding="same", use_bias=False, **FIRST),
    conv("SeparableConv1D", SEQUENCE, 3, depth_multiplier=2, dilation_rate=2, activation="tanh"),
    conv("SeparableConv2D", FREE_IMAGE, (3, 2), depth_multiplier=2, padding="same", strides=2),
    conv("SeparableConv2D", (None, 4, 9, 8), (3, 2), use_bias=False, **FIRST),
    conv("Conv1DTranspose", FREE_SEQUENCE, 3, strides=2, padding="same"),
    conv("Conv1DTranspose", SEQUENCE, 3),
    conv("Conv2DTranspose", FREE_IMAGE, (4, 3), strides=(2, 3), padding="same"),
    conv("Conv2DTranspose", IMAGE, (2, 1), strides=(3, 2)),
    conv("Conv2DTranspose", IMAGE, (2, 1), strides=(3, 2), padding="same"),
    conv("Conv2DTranspose", IMAGE, (3, 4), strides=3, output_padding=(1, 2)),
    conv("Conv2DTranspose", IMAGE, (3, 4), strides=3, output_padding=(0, 2), padding="same"),
    conv("Conv2DTranspose", IMAGE, (1, 5), strides=3, output_padding=(2, 1), padding="same"),
    conv("Conv2DTranspose", IMAGE, (3, 2), strides=2, use_bias=False),
    conv("Conv3DTranspose", VOLUME, (2, 3, 1), strides=(2, 1, 2), padding="same"),
]

POOLING = [
    case("MaxPooling1D", FREE_SEQUENCE, pool_size=3, strides=2, padding="same"),
    case("AveragePooling1D", (None, 4, 9), pool_size=2, **FIRST),
    case("MaxPooling2D", IMAGE, pool_size=(3, 2)),
    case("AveragePooling2D", FREE_IMAGE, pool_size=(3, 4), strides=2, padding="same"),
    case("MaxPooling3D", VOLUME, pool_size=(2, 3, 2), padding="same"),
    case("AveragePooling3D", VOLUME, pool_size=(2, 3, 2), strides=1),
    case("GlobalAveragePooling1D", FREE_SEQUENCE),
    case("GlobalMaxPooling1D", (None, 4, 9), keepdims=True, **FIRST),
    case("GlobalAveragePooling2D", (None, 4, None, None), **FIRST),
    case("GlobalMaxPooling2D", FREE_IMAGE, keepdims=True),
    case("GlobalAveragePooling3D", VOLUME, keepdims=True),
    case("GlobalMaxPooling3D", VOLUME),
]

DENSE = [
    case("Dense", (None, 5), units=3),
    case("Dense", FREE_IMAGE, units=3, use_bias=False, activation="softmax"),
    case("Dense", (None, 5), "int32", units=3),
    case(
        "EinsumDense", SEQUENCE, equation="abc,cde->abde", output_shape=(None, 2, 3), bias_axes="d"
    ),
    case("EinsumDense", FREE_SEQUENCE, equation="...c,cd->...d", output_shape=3, activation="relu"),
    case("EinsumDense", IMAGE, equation="ab...,bc->ac...", output_shape=3, bias_axes="c"),
    case("Embedding", (None, None), "int32", input_dim=5, output_dim=3),
    case("Embedding", (None, 2, 3), "int64", input_dim=5, output_dim=3, mask_zero=True),
]

NORMALIZATION = [
    case("BatchNormalization", FREE_IMAGE),
    case("BatchNormalization", IMAGE, axis=1, scale=False, epsilon=0.1),
    case("BatchNormalization", (None, 5), center=False, renorm=True),
    case("LayerNormalization", FREE_SEQUENCE, epsilon=0.1),
    case("LayerNormalization", IMAGE, axis=(2, 3), scale=False),
    case("LayerNormalization", IMAGE, axis=(1, 3), center=False),
    case("LayerNormalization", SEQUENCE, axis=1),
    case("GroupNormalization", FREE_IMAGE, groups=2),
    case("GroupNormalization", SEQUENCE, groups=-1, scale=False, center=False),
    case("GroupNormalization", (None, 6), groups=2),
    case("UnitNormalization", IMAGE, axis=(1, 3)),
]

ACTIVATIONS = [
    *(case("Activation", SEQUENCE, activation=name) for name in ACTIVATION_NAMES.split()),
    case("ReLU", SEQUENCE, max_value=1.5),
    case("ReLU", SEQUENCE, negative_slope=0.1),
    case("ReLU", SEQUENCE, threshold=0.4),
    case("ReLU", SEQUENCE, max_value=2.0, negative_slope=0.3, threshold=0.5),
    case("LeakyReLU", SEQUENCE),
    case("ELU", SEQUENCE, alpha=0.4),
    case("PReLU", SEQUENCE),
    case("PReLU", FREE_IMAGE, shared_axes=[1, 2]),
    case("Softmax", IMAGE, axis=1),
    case("Softmax", IMAGE, axis=(1, 3)),
]

MERGES = [
    *(case(kind, [SEQUENCE] * 3) for kind in ("Add", "Average", "Maximum", "Minimum", "Multiply")),
    case("Subtract", [FREE_SEQUENCE] * 2),
    case("Multiply", [IMAGE, (None, 4)]),
    case("Add", [IMAGE, (None, 1, 8, 1)]),
    case("Concatenate", [IMAGE, (None, 9, 8, 1)]),
    case("Concatenate", [FREE_SEQUENCE, SEQUENCE], axis=1),
    case("Dot", [(None, 5)] * 2, axes=1, normalize=True),
    case("Dot", [SEQUENCE, (None, 4, 3)], axes=(2, 1)),
    case("Dot", [(None, 9), SEQUENCE], axes=1),
    case("Dot", [IMAGE, (None, 3, 2, 8)], axes=(2, -1), normalize=True),
]

RESHAPING = [
    case("Flatten", IMAGE),
    case("Flatten", IMAGE, **FIRST),
    case("Flatten", FREE_SEQUENCE),
    case("Reshape", FREE_IMAGE, target_shape=(-1, 2)),
    case("Reshape", IMAGE, target_shape=(3, 4, 24)),
    case("Permute", FREE_IMAGE, dims=(3, 1, 2)),
    case("RepeatVector", (None, 5), n=3),
    case("ZeroPadding1D", FREE_SEQUENCE, padding=(1, 2)),
    case("ZeroPadding2D", IMAGE, padding=((0, 1), (2, 3)), **FIRST),
    case("ZeroPadding3D", VOLUME, padding=(1, 0, 2)),
    case("Cropping1D", SEQUENCE, cropping=(2, 0)),
    case("Cropping2D", FREE_IMAGE, cropping=((0, 1), (2, 3))),
    case("Cropping3D", VOLUME, cropping=((1, 2), (0, 1), (1, 0)), **FIRST),
    case("Masking", SEQUENCE, "int32", mask_value=2),
    case("Identity", SEQUENCE),
]

RESIZING = [
    case("UpSampling1D", FREE_SEQUENCE, size=3),
    case("UpSampling3D", VOLUME, size=(2, 1, 3)),
    case("UpSampling2D", FREE_IMAGE, size=(2, 3)),
    case("UpSampling2D", FREE_IMAGE, size=(2, 3), interpolation="bilinear"),
    case("UpSampling2D", IMAGE, size=(2, 3), interpolation="bicubic", **FIRST),
    case("UpSampling2D", IMAGE, size=(3, 2), interpolation="lanczos3"),
    *(
        case("Resizing", IMAGE, height=4, width=11, interpolation=name)
        for name in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
    ),
    case("Resizing", FREE_IMAGE, height=5, width=11),
    case("Resizing", FREE_IMAGE, height=4, width=7, crop_to_aspect_ratio=True),
    case("CenterCrop", FREE_IMAGE, height=4, width=5),
    case("CenterCrop", IMAGE, height=12, width=5),
    case("RandomCrop", IMAGE, height=4, width=5),
]

PREPROCESSING = [
    case("Rescaling", IMAGE, "uint8", scale=1 / 255, offset=-1),
    case("Rescaling", IMAGE, scale=[1.0, -2.0, 3.0, 0.5], offset=[0.1, 0.2, 0.3, 0.4]),
    case("Normalization", FREE_IMAGE),
    case("Normalization", IMAGE, axis=(1, 3), invert=True),
    case("Normalization", SEQUENCE, axis=None, mean=0.3, variance=2.0),
    case("Normalization", SEQUENCE, mean=[1.0, 2.0, 3.0, 4.0], variance=[0.5, 1.0, 2.0, 3.0]),
    case("Discretization", SEQUENCE, bin_boundaries=[-1.0, 0.0, 0.7]),
    case("Discretization", (None, 5), "int32", bin_boundaries=[1, 3], output_mode="count"),
    case("Discretization", (None, 1), bin_boundaries=[-1.0, 0.7], output_mode="one_hot"),
    case("CategoryEncoding", (None, 1), "int32", num_tokens=6, output_mode="one_hot"),
    case("CategoryEncoding", (None, None), "int64", num_tokens=6, output_mode="multi_hot"),
    case("CategoryEncoding", (None, 7), "int32", num_tokens=6, output_mode="count"),
    *(
        case("IntegerLookup", (None, 7), "int64", vocabulary=[4, 900, 2], **options)
        for options in (
            {},
            {"mask_token": 0, "num_oov_indices": 2},
            {"mask_token": 0, "invert": True},
            {"mask_token": 0, "output_mode": "count"},
            {"output_mode": "multi_hot", "max_tokens": 7, "pad_to_max_tokens": True},
        )
    ),
]

TRAINING_ONLY = [
    case("Dropout", SEQUENCE, rate=0.5, noise_shape=(None, 1, 4)),
    case("SpatialDropout1D", SEQUENCE, rate=0.5),
    case("SpatialDropout2D", IMAGE, rate=0.5, **FIRST),
    case("SpatialDropout3D", VOLUME, rate=0.5),
    case("AlphaDropout", SEQUENCE, rate=0.5),
    case("GaussianDropout", SEQUENCE, rate=0.5),
    case("GaussianNoise", SEQUENCE, stddev=1.0),
    case("ActivityRegularization", SEQUENCE, l1=0.1),
]

COMMON = [
    *CONVOLUTIONS,
    *POOLING,
    *DENSE,
    *NORMALIZATION,
    *ACTIVATIONS,
    *MERGES,
    *RESHAPING,
    *RESIZING,
    *PREPROCESSING,
    *TRAINING_ONLY,
]

KERAS3_ONLY = [
    *(case("Activation", SEQUENCE, activation=name) for name in KERAS3_ACTIVATION_NAMES.split()),
    case("LeakyReLU", SEQUENCE, negative_slope=0.05),
    case("AdaptiveAveragePooling1D", SEQUENCE, output_size=4),
    case("AdaptiveMaxPooling1D", SEQUENCE, output_size=3),
    case("AdaptiveAveragePooling2D", IMAGE, output_size=(3, 2)),
    case("AdaptiveMaxPooling2D", IMAGE, output_size=(3, 3), **FIRST),
    case("AdaptiveAveragePooling3D", VOLUME, output_size=(2, 3, 1)),
    case("AdaptiveMaxPooling3D", VOLUME, output_size=(5, 1, 2)),
    case("ZeroPadding1D", SEQUENCE, padding=2, **FIRST),
    case("TernaryDense", SEQUENCE, units=3),
    case("TernaryDense", SEQUENCE, units=3, threshold=0.3, use_bias=False),
    case("ReversibleEmbedding", (None, 3), "int32", input_dim=5, output_dim=3, tie_weights=False),
    case("LayerNormalization", SEQUENCE, rms_scaling=True),
    case("RMSNormalization", FREE_SEQUENCE, epsilon=0.1),
    case("RMSNormalization", SEQUENCE, axis=(1, 2)),
    case("GroupNormalization", IMAGE, groups=3, axis=1),
    case("GroupNormalization", IMAGE, groups=2, axis=2),
    case("Resizing", IMAGE, height=4, width=3, antialias=True, **FIRST),
    case("Resizing", IMAGE, height=4, width=11, antialias=True, interpolation="bicubic"),
    case("Resizing", IMAGE, height=4, width=9, pad_to_aspect_ratio=True, fill_value=0.5),
    case("Resizing", IMAGE, "uint8", height=18, width=4, interpolation="nearest"),
    case("Resizing", IMAGE, "uint8", height=18, width=16),
    case("CenterCrop", (None, 4, 9, 8), height=4, width=5, **FIRST),
    case("CategoryEncoding", (None, 2, 3), "int32", num_tokens=6, output_mode="one_hot"),
    case("AutoContrast", IMAGE, value_range=(-1, 3)),
]

KERAS2_ONLY = [
    conv("Conv2DTranspose", IMAGE, (3, 2), dilation_rate=2),
    conv("Conv2DTranspose", IMAGE, (3, 2), dilation_rate=3, padding="same"),
    conv("Conv2D", VOLUME, (3, 2)),
    case("Layer", SEQUENCE),
    case("LeakyReLU", SEQUENCE, alpha=0.05),
    case("ThresholdedReLU", SEQUENCE, theta=0.4),
    case("BatchNormalization", IMAGE, axis=[1, 3]),
    case("BatchNormalization", (None, 5), virtual_batch_size=1),
    *(
        case("Resizing", IMAGE, height=4, width=11, interpolation=name)
        for name in ("area", "gaussian", "mitchellcubic")
    ),
    conv("LocallyConnected1D", SEQUENCE, 3, strides=2),
    conv("LocallyConnected1D", SEQUENCE, 2, padding="same", implementation=2),
    *(
        conv(
            "LocallyConnected2D",
            (None, 5, 4, 3),
            (3, 2),
            strides=(2, 1),
            implementation=way,
            **order,
        )
        for way in (1, 2, 3)
        for order in ({}, FIRST)
    ),
    conv(
        "LocallyConnected2D", (None, 5, 4, 3), (2, 3), strides=2, padding="same", implementation=3
    ),
]
