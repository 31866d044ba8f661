"""All that depends on the release of Keras within one major version.

`make releases` checks it against real releases. tf.keras states "2.2.4-tf" in
TensorFlow 1.13 to 2.1.0, "2.3.0-tf" up to 2.2, "2.4.0" in 2.3 and 2.4, and then TensorFlow's own.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from irgraph.errors import warn

NEWEST = (3, 16)
"""The last release whose behaviour is known."""

Version = tuple[int, ...]


class Change(NamedTuple):
    since: Version
    now: str
    """What is so since then. The manual lists it."""
    standalone: Version = ()
    """When it came to the Keras 2 that was not part of TensorFlow, if that differs."""
    unclear_in: tuple[str, ...] = ()
    """The versions that are stated by releases on both sides of the change."""


class Dialect(NamedTuple):
    """Whose rules a model is read by."""

    major: int
    """1, 2 or 3. tf.keras and tf_keras are 2."""
    release: str = ""
    """Such as "2.2.4-tf", where the file says."""
    backend: str = ""

    @property
    def version(self) -> Version:
        """Empty if the file does not say."""
        stated = re.match(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?", self.release, re.ASCII)
        return tuple(map(int, stated.groups("0"))) if stated else ()

    @property
    def is_standalone(self) -> bool:
        """Whether the writer is Keras 1, or Keras 2 before it became part of TensorFlow."""
        return self.predates(2, 4) and not self.release.endswith("-tf")

    def predates(self, *version: int) -> bool:
        """Whether the writer is known to be older than this release."""
        return self.version < version if self.version else self.major < version[0]

    def has(self, change: Change, layer: str = "") -> bool:
        """Whether the writer came after the change. Name the layer if it matters to its result."""
        since = (self.is_standalone and change.standalone) or change.since
        has = not self.predates(*since)
        is_unclear = self.release in change.unclear_in if self.version else since[0] == self.major
        if layer and is_unclear:
            warn(
                f"{layer}: the file does not tell whether in its release of Keras {change.now}; "
                f"it is read as if that is {'so' if has else 'not so'}. Compare with real outputs"
            )
        return has

    def warn_if_newer(self) -> None:
        if self.version[:2] > NEWEST:
            warn(
                f"Keras {self.release} is newer than any that irgraph knows; the model is read by "
                f"the rules of {NEWEST[0]}.{NEWEST[1]}, so check the result with `irgraph verify`"
            )


POOLING_MASKS = Change((2, 2), "`GlobalAveragePooling1D` leaves masked steps out")
INNER_MASKS = Change((2, 2), "`TimeDistributed` passes on the mask that its layer makes")
BIDIRECTIONAL_ZEROES = Change((2, 2), "`Bidirectional` gives zeros for masked steps", (2, 4))
GATED_ZEROES = Change(
    (2, 2),
    "`LSTM` and `GRU` obey `zero_output_for_mask`, but for TensorFlow 2.1",
    (),
    ("2.2.4-tf", "2.3.0-tf"),
)
LEADING_ZEROES = Change((2, 0), "leading masked steps give zeros, not the initial state", (2, 2, 5))
TENSOR_DOT = Change(
    (2, 3), "`Dot` of four or more axes shares only the batch axis", (2, 2, 5), ("2.2.4-tf",)
)
STATE_ORDER = Change((2, 3), "the states of stacked cells have a fixed order; before, refused")
NESTED_CASTS = Change((2, 3), "a nested model converts its arguments to its own types and ranks")
FROZEN_STATISTICS = Change((2, 3), "a frozen `BatchNormalization` ignores `training=True`", (2, 4))
HALF_PIXELS = Change((2, 0), "bilinear `UpSampling2D` uses half-pixel centres", (2, 4))
FUSED_INFERENCE = Change((2, 0), "`BatchNormalization` of images is one fused op", (2, 2))
OWN_GELU = Change((2, 4), "`gelu` is Keras's exact one; before, the user's own function")
TENSORFLOW_2 = Change((2, 4), "a `Lambda` ran on TensorFlow 2; before, what differs is refused")
SOFTMAX_MASKS = Change((2, 4), "the `Softmax` layer heeds a mask", unclear_in=("2.4.0",))
RELU_MASKS = Change((2, 5), "the `ReLU` layer passes its mask on", (2, 0))
ATTENTION_MASKS = Change((2, 10), "`MultiHeadAttention` heeds the masks of its inputs")
SMALL_EPSILON = Change((2, 11), "the fused `BatchNormalization` allows an epsilon below 1.001e-5")

FIRST_UPSAMPLING = Change((3, 2), "`UpSampling2D` interpolates channels-first; before, refused")
UNCLIPPED_TAKE = Change((3, 3), "`ops.take` and `Embedding` do not clip an index to their table")
LIST_MASKS = Change((3, 4), "merge layers and `Attention` pass a mask on; in 3.0 to 3.3, none")
ANY_MASK = Change((3, 4), "a merged step counts if any input has it, not only if all do")
SQUEEZED_IDS = Change((3, 4), "a one-hot encoding drops a last axis of 1, as in Keras 2")
STORED_RMS_SCALING = Change((3, 4), "a file holds `rms_scaling`; before, a missing beta shows it")
ROUNDED_RESIZE = Change((3, 6), "resized integers are rounded, not cut")
SMALL_NORMS = Change((3, 6), "`UnitNormalization` has a least norm of 1e-12, not 1e-6")
FUSED_ATTENTION = Change((3, 7), "plain multi-head attention replaces its masked scores")
SCALED_SCORES = Change((3, 7), "`dot_product_attention` scales its scores; in 3.6, refused")
MOVED_BIAS = Change((3, 7), "TensorFlow adds a bias or a column along the last axis, if it fits")
MASKS_REMOVED = Change((3, 8), "`MultiHeadAttention` removes its arguments' masks for later layers")
NO_RANDOM_CROP = Change((3, 8), "`RandomCrop` does nothing at inference; in 3.0 to 3.7, refused")
SOFTMAX_ZEROES = Change((3, 10), "a masked softmax gives zeros where a whole row is masked")
MOVED_EINSUM_BIAS = Change((3, 10), "`EinsumDense` adds its bias as the convolutions do")
OUTPUT_PADDING = Change((3, 11), "transposed convolutions document `output_padding`")
QUERY_AXIS = Change((3, 12), "`Attention` gives its value mask an axis for the queries")
INPUT_AXES = Change((3, 12), "a negative `attention_axes` counts the input's axes, without heads")
OBEYED_TRAINING = Change((3, 16), "`predict` obeys a call's `training=True`, as Keras 2 does")
WIDE_TYPES = Change((3, 12), "`keras.ops` keeps 64-bit types, and does not narrow them to 32")
WIDE_FLOATS = Change((3, 16), "a float function of int64 in `keras.ops` gives float64")
EXACT_FLOOR_DIVIDE = Change((3, 16), "`floor_divide` of floats is NumPy's: 1 // 0.1 is 9, not 10")
INT32_BINS = Change((3, 12), "`Discretization` gives int32, not int64")
STORED_OUTPUT_PADDING = Change((3, 15), "a file holds a transposed convolution's `output_padding`")
ATTENTION_ZEROES = Change((3, 16), "`Attention` gives zeros where all keys are masked")
MASKS_DROPPED = Change((3, 16), "recurrent layers and wrappers do not pass their mask on")
TRUE_SPARSEMAX = Change((3, 16), "`sparsemax` has the published threshold")
ROWS_FIRST_BLUR = Change((3, 16), "`gaussian_blur` takes its sizes and sigmas as (height, width)")
ALIGNED_BIAS = Change((3, 16), "a bias or a column is added along its own axis again")
HALF_TURN = Change((3, 16), "`rot90(k=2)` is right for unequal sides; before, refused")
