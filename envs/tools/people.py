"""Made-up names, for the generated shop and company."""

from random import Random

_FIRST = """Ada Ben Cleo Dev Elsa Femi Gus Hana Ivo Jia Kofi Lena Milo Nia Omar Pia Quin Rosa Sami Tess
Uma Vik Wren Yuki Zane"""
_LAST = """Alder Birch Cedar Dogwood Elm Fern Gorse Hazel Ivy Juniper Larch Maple Nettle Oak Poplar
Quince Rowan Sorrel Thorn Willow"""


def names(rng: Random, count: int) -> list[tuple[str, str]]:
    """Distinct pairs of a first name and a surname, which is a plant."""
    return rng.sample([(first, last) for first in _FIRST.split() for last in _LAST.split()], count)
