"""Complex numbers, Fourier transforms and audio features."""

import numpy as np
import tensorflow as tf

from tests.support.tf_cases.table import RAW, SEQUENCE, Table, positive

TABLE = Table()
case, raw = TABLE.add, tf.raw_ops


def on_complex(function):
    """A function of real and imaginary parts, which gives parts too."""

    def on_parts(real, imaginary):
        results = tf.nest.flatten(function(tf.complex(real, imaginary)))
        return [(tf.math.real(z), tf.math.imag(z)) if z.dtype.is_complex else z for z in results]

    return on_parts


def fourier(name, function, *inputs):
    case(name, function, *inputs, refused_by=("caffe2",))


PAIR = (SEQUENCE, SEQUENCE)
case(
    "Complex Real Imag Conj ComplexAbs Angle",
    on_complex(lambda z: (tf.math.conj(z), tf.abs(z), tf.math.angle(z))),
    SEQUENCE,
    "4",
)
case(
    "Mul RealDiv Exp Square AddV2 Sub Neg: complex",
    on_complex(lambda z: (z * z[::-1], z / z[:, :1], tf.exp(z), tf.square(z), z + z[0], -z - z[1])),
    *PAIR,
)
case("Mul: complex constant", on_complex(lambda z: z * np.complex64([1 + 2j, 3, -1j, 0.5])), *PAIR)
case("Cast: complex", on_complex(lambda z: tf.cast(tf.cast(z, tf.float32), tf.complex64)), *PAIR)
case(
    "Reshape Transpose ConcatV2 Pad Sum Unpack Shape: complex",
    on_complex(
        lambda z: (
            tf.reshape(z, [-1]),
            tf.transpose(z),
            tf.concat([z, z], 1),
            tf.pad(z, [[0, 1]] * 3),
            tf.reduce_sum(z, 1),
            tf.unstack(z, axis=2),
            raw.Shape(input=z),
        )
    ),
    *PAIR,
)
for rank, suffix in enumerate(("", "2D", "3D"), start=1):
    for name in (f"FFT{suffix}", f"IFFT{suffix}"):
        fourier(name, on_complex(lambda z, op=RAW[name]: op(input=z)), *PAIR)
    lengths = [[2, 8, last][-rank:] for last in (3, 4)]
    fourier(
        f"RFFT{suffix}",
        on_complex(
            lambda z, op=RAW[f"RFFT{suffix}"], ns=lengths: [
                op(input=tf.math.real(z), fft_length=n) for n in ns
            ]
        ),
        *PAIR,
    )
    fourier(
        f"IRFFT{suffix}",
        on_complex(
            lambda z, op=RAW[f"IRFFT{suffix}"], ns=lengths: [op(input=z, fft_length=n) for n in ns]
        ),
        *PAIR,
    )
fourier("RFFT: free length", lambda x: tf.abs(tf.signal.rfft(x)), "n,t")
fourier(
    "RFFT: stft",
    lambda x: [tf.abs(tf.signal.stft(x, 6, 2, pad_end=end)) for end in (False, True)],
    "n,t",
)
fourier(
    "IRFFT: inverse stft", lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 8, 2), 8, 2), "n,t"
)
fourier("RFFT: mfccs", lambda x: tf.signal.mfccs_from_log_mel_spectrograms(x), "n,t,8")


def mel_spectrogram(x):
    filters = tf.signal.linear_to_mel_weight_matrix(5, 17, 8000)
    return tf.abs(tf.signal.stft(x, 25, 10)) @ filters


fourier("RFFT: mel spectrogram", mel_spectrogram, "n,100")
fourier(
    "AudioSpectrogram",
    lambda x: [
        raw.AudioSpectrogram(input=x, window_size=n, stride=2, magnitude_squared=n == 8)
        for n in (6, 8)
    ],
    "t,2",
)
case("Mfcc", lambda x: raw.Mfcc(spectrogram=x, sample_rate=16000), positive("n,t,257"))
case(
    "Mfcc: options",
    lambda x: raw.Mfcc(
        spectrogram=x,
        sample_rate=8000,
        upper_frequency_limit=3000,
        lower_frequency_limit=200,
        filterbank_channel_count=9,
        dct_coefficient_count=5,
    ),
    positive("n,t,65"),
)


def moved_about(z):
    chosen = tf.math.real(z) > 0
    return (
        (raw.Add(x=z, y=z), tf.add_n([z, z]), raw.Div(x=z, y=z[0]), tf.reduce_mean(z, 1)),
        (raw.ZerosLike(x=z), raw.Select(condition=chosen, x=z, y=-z), tf.where(chosen, z, z[0])),
        (
            tf.broadcast_to(z[:1], tf.shape(z)),
            tf.squeeze(tf.expand_dims(z, 1), 1),
            tf.stack([z, -z]),
        ),
        (tf.gather(z, [1, 0]), tf.reverse(z, [1]), tf.roll(z, 2, 1), tf.tile(z, [1, 2, 1])),
        (tf.slice(z, [0, 1, 1], [1, 2, -1]), tf.split(z, 2, 2), tf.split(z, [1, 3], 2)),
        (raw.Rank(input=z), raw.Size(input=z), raw.ShapeN(input=[z, z[0]])),
    )


case("GatherV2 Pack Roll Select Slice Split Tile: complex", on_complex(moved_about), *PAIR)
