"""Ops on strings, which only ONNX has. The inputs are numbers that pick from a list of texts."""

import tensorflow as tf

from tests.support.tf_cases.table import RAW, Table, integers

TEXTS = [
    "",
    " ",
    "The  Cat,\tsat!",
    " ÉCOLE ünd\u00a0Straße \n",
    "a,b,,c,",
    "--x-- [y]\\ it's\v$5",
    "one",
    "aaa a\r\nb",
]
TABLE = Table()


def add(name, function, shape="t"):
    def on_texts(picks):
        every_text = tf.range(len(TEXTS))
        return function(
            tf.gather(TEXTS, picks if "," in shape else tf.concat([every_text, picks], 0))
        )

    TABLE.add(name, on_texts, integers(shape, 0, len(TEXTS)), refused_by=("caffe2", "pytorch"))


add("StringLower StringUpper", lambda x: [tf.strings.lower(x), tf.strings.upper(x)])
add("StringJoin", lambda x: tf.strings.join([x, "é", x[::-1]], "±"), "n,t")
add(
    "ReduceJoin",
    lambda x: [
        tf.strings.reduce_join(x, 0, keepdims=True),
        tf.strings.reduce_join(x, [2, 0], separator=", "),
        tf.strings.reduce_join(x, separator="/"),
    ],
    "n,2,3",
)
add(
    "StringSplit StringSplitV2",
    lambda x: [
        list(RAW["StringSplit"](input=x, delimiter=", ")),
        list(RAW["StringSplit"](input=x, delimiter=",", skip_empty=False)),
        list(RAW["StringSplitV2"](input=x, sep="")),
        list(RAW["StringSplitV2"](input=x, sep="aa")),
        list(RAW["StringSplitV2"](input=x, sep=",", maxsplit=2)),
    ],
)
add("StringNGrams", lambda x: tf.strings.ngrams(tf.strings.split(x), [2, 1], "_").to_tensor("?"))
add(
    "StaticRegexReplace RegexReplace",
    lambda x: [
        tf.strings.regex_replace(x, r"[[:punct:]\d]", " "),
        tf.strings.regex_replace(x, r"[a-c\s\]é]", "<b>"),
        tf.strings.regex_replace(x, "aa", "a"),
        tf.strings.regex_replace(x, tf.constant(r"\-"), tf.constant("+"), replace_global=False),
    ],
)
add(
    "StaticRegexFullMatch RegexFullMatch",
    lambda x: [tf.strings.regex_full_match(x, p) for p in (r"\w*", tf.constant(".*,.*"))],
)


def _through_digits(x):
    numbers = tf.cast(tf.equal(x, "one"), tf.int64) * 2**40 - 7
    digits = tf.strings.as_string(numbers)
    floats = tf.strings.to_number(tf.strings.join([digits, ".5e-2"]))
    return [
        digits,
        tf.strings.as_string(numbers > 0),
        tf.strings.to_number(digits, tf.int64),
        floats,
    ]


add("AsString StringToNumber", _through_digits)
add(
    "SelectV2 NotEqual TensorScatterUpdate Tile Fill: strings",
    lambda x: [
        tf.where(tf.not_equal(x, ""), x, "none"),
        tf.tensor_scatter_nd_update(x, [[1], [0]], ["p", "q"]),
        tf.tile(x[::-2], [2]),
        tf.gather(tf.stack([x, x[::-1]]), [[1, 0, 1]]),
        tf.gather_nd(tf.stack([x, x[::-1]]), [[1], [0]]),
        tf.broadcast_to(x[2:4, None], [3, 2, 2]),
        tf.fill(tf.shape(x), "ü"),
    ],
)
