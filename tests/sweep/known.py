"""Where a result may differ from the framework's. docs/numbers.md tells users of each kind."""

import re

ANY = ""
NOT_FINITE = "huge infinite nan"

# A pattern for the cases, one for the dtypes, and the families of values.
DIFFERENCES = {
    "NaN has no place in an order": [
        ("(?i)argm|top_?k|sort|median|quantile|percentile|max_?pool|dilat|quant", "float", "nan"),
        ("Multinomial|InvertPermutation|CTCGreedy", "float", "nan"),
        ("(?i)sign|heaviside", "float16", "nan"),
    ],
    "a sum overflows sooner or later, by the order and the width in which it is added": [
        ("(?i)matmul|einsum|dot|conv|moments|(layer|group)_?norm|standardization", "float", "huge"),
        (ANY, "float16", "large huge"),
        (r"ops\.(matmul|vdot|einsum|round|fmod)|\*\*|standardization|Dot", "int", "limits"),
        ("weights=p", "int", "limits"),
        ("matmul|einsum", "uint8", "nonzero"),
        ("MaxPool", "float64", "huge"),
        ("rgb_to_grayscale", "float64", "huge"),
    ],
    "NaN and infinity reach other neighbours, or turn into each other": [
        ("UpSampling|CenterCrop|AutoContrast|Softmax.axis=.1,3", "float", NOT_FINITE),
        ("(?i)resiz|ScaleAnd|fft|spectrogram|lrn|hsv|complex|patches", "float", NOT_FINITE),
        ("(?i)scatter|segment|sparsemax|stft|linspace|suppression|bitcast", "float", NOT_FINITE),
        ("(?i)attention|LocallyConnected(.D$|.*implementation=[23])", "float", NOT_FINITE),
        ("MaxPool: explicit|MaxPooling1D|adaptive_max|gelu", "float", "infinite"),
        ("LSTM|GRU|RNN|Bidirectional", "float", "infinite"),
        ("LSTM|GRU|RNN|Bidirectional", "float64", "huge"),
    ],
    "the error is about 1e-7 of the operands, but the result is far smaller": [
        ("(?i)elu|tanh_shrink|AutoContrast|^Activation$|^QuantizeV2", "float", "small"),
        ("sigmoid|silu|swish|glu|gelu", "float", "low"),
        ("LSTMBlockCell|HSV", "float", "high"),
        ("LSTM", "float", "offset"),
        ("(?i)lrn", "float", "large"),
        ("weights=p", "float16", "small"),
        ("sinc", "int", "nonzero limits"),
    ],
    "float16 is rounded at other steps, and a large term cancels or is exponentiated": [
        ("squareplus|(?i:attention)", "float16", "high low"),
    ],
    "Keras rounds a float32 result through the float16 of its input": [
        ("^(Layer|Group)Normalization$", "float16", "ties small high low infinite nan"),
    ],
    "a float that an integer type cannot hold has no defined cast": [
        ("SpectralNormalization", "int", "nonzero limits"),
    ],
    "Keras 3.16 makes int32 of masked booleans": [
        ("^Masking$", "bool", "flags empty_n"),
    ],
    "Keras takes a uint32 for an int32": [
        (r"ops\.sign", "uint32", "limits"),
    ],
    "a tie goes the other way": [
        ("Unique", "float16", "ties small high low infinite nan"),
        (r"round\(x, 1", "float16", "high low"),
        ("QuantizeAndDequantizeV[24]", "float32", "ties infinite"),
        (r"ops\.argmax|CombinedNonMax|Bitcast|: complex", "float", "ties"),
        (r"ops\.image\.resize|Resizing|UpSampling", "int", "ties nonzero limits"),
    ],
    "an empty signal is an error": [
        ("FFT|AudioSpectrogram|Conv2D: one axis", ANY, "empty_t"),
        ("FFT3D", ANY, "empty_n"),
    ],
    "the first element of an axis is taken to exist": [
        ("^Tile$", ANY, "empty_n"),
        (": complex", ANY, "empty_t"),
    ],
    "TensorFlow gives NaN for the error function of a huge double": [
        ("(?i)erf", "float64", "huge infinite"),
    ],
}


def unexplained(name, dtype, mismatches):
    excused = {
        family
        for rules in DIFFERENCES.values()
        for cases, dtypes, families in rules
        if re.search(cases, name) and re.search(dtypes, dtype)
        for family in families.split()
    }
    return [
        (target, family, text)
        for target, family, text in mismatches
        if family not in excused and not _is_negative_id(name, target, text)
    ]


def _is_negative_id(name, target, text):
    """Keras counts it from the end of the table, and `nn.Embedding` raises an error."""
    return "Embedding" in name and target == "pytorch" and "index out of range" in text
