"""The US Forest Service's ecodivisions: roughly where each lies, and which trees grow in it.

A *division* has a code such as 240, and is made of *provinces* such as 242. An M in front marks
mountains. ``flora.py`` explains FIA's lists and the variants of FVS.
"""

from collections.abc import Iterable

import numpy as np

from standwise.workflow.inputs.timber.flora import ISLANDS, MAINLAND, Flora

_VARIANTS = {
    "12": "AK",
    "13": "AK",
    "21": "NE LS",
    "22": "NE CS LS SN",
    "23": "SN",
    "24": "PN WC EC OP",
    "25": "CS LS SN",
    "26": "CA NC WS SO OC",
    "31": "CR UT",
    "32": "CR UT",
    "33": "CR EM IE CI TT UT BM KT",
    "34": "UT CI TT BM SO EC CR",
    "41": "SN",
    "42": "",
}
"""The FVS variants that cover a division, by its first two digits."""
_ALASKAN = ("M241", "M244", "M245")
"""The provinces of division M240 that lie in Alaska."""
_LISTS = {
    **dict.fromkeys(("21", "22", "23", "25"), ("EAST",)),
    **dict.fromkeys(("12", "13", "24", "26", "34"), ("WEST",)),
    "41": ("EAST", "CARIBBEAN"),
    "42": ISLANDS,
}
"""FIA's lists of species for each division. The plains and deserts take both mainland lists."""

_PLACES = {
    "130": "-147.7 64.8, -145.3 66.6, -155.6 63, -150 61.6, -145.5 62.1, -158 60",
    "M130": "-142.5 64.2, -150 63.2, -153 66.9, -157 63.5",
    "210": "-68 46.7, -68.6 45, -67.6 44.9, -69.6 44.3, -75.2 44.6, -73.3 44.6, -75.6 43.5, "
    "-75.5 42.4, -77.2 42.2, -78.7 41.7, -76.3 41.6, -74.7 42, -84.6 44.6, -85.7 44.1, -84.8 46.3, "
    "-87 46.1, -89 46.5, -88.4 44.9, -90.4 45.3, -92.2 45.9, -91.6 47.7, -94 46.6, -94.5 48.2",
    "M210": "-69.4 46.6, -69.8 45.6, -70.8 44.8, -71.5 44, -72.1 43.2, -72.6 44.4, -73 43, "
    "-73 42.4, -74.2 44.1, -74.6 43.5",
    "220": "-70.7 43.4, -71.4 42.7, -71.6 41.7, -72.7 41.7, -73.8 42, -74.6 40.7, -75.9 40.2, "
    "-76.6 43.1, -78.3 43, -80.4 41.4, -79.7 40.6, -81 39.2, -82.5 39, -83.3 37.7, -84.7 36.3, "
    "-83.9 36, -86.5 35.6, -88 35.7, -86.5 37.3, -88.5 37.5, -86 39.3, -83.3 40.7, -86 41.3, "
    "-83.3 42.7, -85.3 42.7, -88.5 43, -90.6 43.5, -92 44.1, -93.6 45, -95.3 46.3, -96 48.2, "
    "-90.8 37.4, -92 38.4, -92.3 36.6, -94.2 36.9",
    "M220": "-76.6 40.8, -77.9 40.9, -78.8 40, -79 39, -80.2 38.3, -79.4 37.9, -81.5 37.5, "
    "-82.7 37, -81.3 36.6, -82.5 35.7, -84 35, -93.2 35.8",
    "230": "-74.7 39.6, -75.6 38.6, -76.9 38.7, -78 37.6, -79.4 36.7, -77 35.5, -80.6 35.6, "
    "-82 34.5, -80 33.3, -83.8 33.7, -85.6 34, -87.2 34.2, -82.5 31.2, -81.6 28.3, -81.2 27, "
    "-86 31.2, -88.5 32.5, -89.3 34.8, -90.4 35.6, -91.8 34.6, -91 31, -93 33.4, -94.8 32.9, "
    "-94.6 30.7, -94 35.3",
    "M230": "-93.5 34.6, -94.7 34.6",
    "240": "-122.3 48.3, -122.3 47.5, -122.8 46.9, -122.7 45.6, -123 45, -123.2 44.3",
    "M240": "-123.8 47.8, -123.6 46.6, -123.6 45.6, -123.8 44.5, -123.9 43.3, -121.4 48.6, "
    "-120.3 48.4, -121.4 47.5, -120.8 47.2, -121.9 46.3, -121.1 46.3, -121.9 45.2, -122.2 44.2, "
    "-122.5 43.3, -121.3 43.4, -132 55.5, -135 58, -140 59.7, -146 60.7, -149.3 60.2, -153 57.7",
    "250": "-88.8 40.5, -91 41.2, -93.3 42, -93 40, -95.6 44, -97.2 47, -96.8 41, -95.7 38.2, "
    "-96.4 35.8, -97 33, -96.3 31, -97 29",
    "260": "-124 41, -123.6 39.4, -122.8 38.4, -122.1 37.2, -121.8 39.2, -120.6 37.3, "
    "-119.5 35.9, -120.5 34.9, -118.2 33.9",
    "M260": "-123.7 42.2, -122.9 42.3, -123.1 41.1, -122.8 39.7, -121.7 41.3, -120.6 42.1, "
    "-120.9 40.2, -120.4 38.9, -119.4 37.5, -118.5 36.1, -120.7 36.1, -119.2 34.7, -116.9 33.8",
    "310": "-112.3 36.2, -109.6 36.2, -107.8 36.4, -111.5 33.9, -103 34, -99.6 32.6, -99.5 30.3, "
    "-98.8 27.6",
    "M310": "-111.6 35, -109.8 34, -108.3 33.4, -105.7 33",
    "320": "-116 35.3, -115 36.5, -113.3 33, -110.4 31.9, -107 32, -103.6 30.6",
    "330": "-111.5 47.9, -107 46.8, -101.5 47, -105.3 43.8, -100.5 43.5, -103.7 39.5, -99.5 38.5, "
    "-99 36, -117.2 46.7",
    "M330": "-118.5 48.6, -116.5 48, -114 48.2, -115.5 46.5, -112.8 46.3, -115 44.6, -118 45.3, "
    "-119.3 44.2, -110.3 44.6, -110.5 43, -107.4 44.5, -103.8 44, -111.4 40.9, -110 40.7, "
    "-106.4 41, -105.6 39.4, -107.5 39.2, -107.2 37.6, -105.6 36.4",
    "340": "-119.4 47, -120.2 45.6, -119.6 43.1, -116.6 42.9, -113.3 43, -108.6 42, -118 40.6, "
    "-117.5 37.9, -113.3 40, -110 39",
    "M340": "-116.7 39.2, -114.8 39.2, -112 38.4, -109.3 39.6",
    "410": "-80.8 25.8",
}
"""The longitudes and latitudes of some places in each division. They only sketch the map."""
_MAX_DISTANCE_RATIO = 1.5
"""A second division is offered if it is less than this many times as far as the nearest."""


def divisions_near(longitude: float, latitude: float) -> list[str]:
    """Return the likeliest division of a place, and the next if a boundary may be near.

    >>> divisions_near(-122.2, 44.2), divisions_near(-71.6, 41.6)
    (['M240'], ['220'])
    """
    distances = {}
    for division, places in _PLACES.items():
        points = np.array([place.split() for place in places.split(",")], float)
        east, north = (points - (longitude, latitude)).T
        # A degree of longitude is shorter than one of latitude, by the cosine of the latitude.
        distances[division] = np.hypot(east * np.cos(np.radians(latitude)), north).min()
    nearest, second = sorted(distances, key=distances.__getitem__)[:2]
    is_close = distances[second] < _MAX_DISTANCE_RATIO * distances[nearest]
    return [nearest, second] if is_close else [nearest]


def flora_of(regions: Iterable[str]) -> Flora:
    """Return the trees of some divisions or provinces; without any, those of the whole mainland."""
    lists: set[str] = set()
    variants: set[str] = set()
    for region in filter(None, regions):
        division = region.removeprefix("M")[:2]
        # The divisions that ``_LISTS`` lacks are the plains and deserts, and their mountains.
        default_lists = ("WEST",) if region.startswith("M") else MAINLAND
        lists.update(_LISTS.get(division, default_lists))
        variants.update(["AK"] if region in _ALASKAN else _VARIANTS[division].split())
    if not lists:
        lists, variants = set(MAINLAND), set(" ".join(_VARIANTS.values()).split())
    return Flora(tuple(sorted(lists)), tuple(sorted(variants)), has_fia_numbers=True)
