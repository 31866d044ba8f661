"""Models that compute on integer levels: keeping them so, stripping them, and making them."""

from irgraph.passes.quantization.pairs import MergeQuantization, PlaceQuantization, round_once
from irgraph.passes.quantization.restoring import RestoreIntegerWeights
from irgraph.passes.quantization.stripping import StripQuantization

__all__ = [
    "MergeQuantization",
    "PlaceQuantization",
    "RestoreIntegerWeights",
    "StripQuantization",
    "round_once",
]
