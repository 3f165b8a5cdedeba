"""Read the files that a virtual point cloud or a STAC item collection lists.

Both are GeoJSON, with an *item* for each file (SpatioTemporal Asset Catalog 1.0, with its extension
for projections). An item's *assets* are links, of which one leads to the points. An item also says
where the file lies, so that the files far from the land need not be opened.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from standwise.errors import InputError
from standwise.io.files import CLOUD_SUFFIXES
from standwise.io.las.ept import EPT_NAME
from standwise.io.remote.address import Address, Location, is_address
from standwise.io.remote.fetching import read_whole

if TYPE_CHECKING:
    import shapely

Item = dict[str, Any]
_CODE_OR_WKT = re.compile(r"\w+:\w+$|\s*[A-Z_]+\[")
"""The forms of a CRS that STAC allows. PROJ would take others too, which can name local files."""
PREFERRED_ASSET = "data"


@dataclass(frozen=True)
class ListedCloud:
    """A LAS file or an EPT tree that has not been opened, and where it lies if that is known."""

    location: Location
    outline: "shapely.Geometry | None" = None
    crs: str | None = None
    """The CRS of the outline. None stands for that of the other files."""


def read_stac(location: Location) -> list[ListedCloud]:
    """Return the point clouds of an item or of a collection of items, with all its pages."""
    clouds, pages = [], [location]
    for page in pages:
        content = read_whole(page)
        try:
            document = json.loads(content)
            clouds += [_cloud_of(item, page) for item in _items(document, page)]
            following = _next_pages(document, page)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            # The cause is left out, because it may quote a signed link.
            raise InputError(
                f"{page} is not a virtual point cloud or a STAC item collection, or is damaged. "
                f"Give such a file, LAS or LAZ files, or the {EPT_NAME} of a tree."
            ) from None
        pages += [link for link in following if link not in pages]
    if not clouds:
        raise InputError(f"The catalogue {location} lists no point clouds.")
    return clouds


def _items(document: Item, page: Location) -> list[Item]:
    if document["type"] in ("Catalog", "Collection"):
        raise InputError(
            f"{page} is a STAC {document['type'].lower()}, which only links to its items. Search "
            "it for your land, save the items as one GeoJSON file, and give that."
        )
    return [document] if document["type"] == "Feature" else document["features"]


def _next_pages(document: Item, page: Location) -> list[Location]:
    """Return the page on which a long collection goes on, if there is one."""
    links = [link for link in document.get("links") or () if link.get("rel") == "next"]
    if any(link.get("method", "GET").upper() != "GET" for link in links):
        raise InputError(
            f"{page} is only the first page of a search, whose next page cannot be fetched. Save "
            "all the items in one file, and give that."
        )
    return [_linked(page, link["href"]) for link in links]


def _cloud_of(item: Item, page: Location) -> ListedCloud:
    """Return the point cloud of an item. Of several, the one named or marked as data is taken."""
    assets = item["assets"]
    clouds = {name: asset for name, asset in assets.items() if _is_cloud(asset)}
    if not clouds and PREFERRED_ASSET in assets and "pc:count" in item.get("properties", ()):
        clouds = {PREFERRED_ASSET: assets[PREFERRED_ASSET]}
    if not clouds:
        raise InputError(
            f"The item '{item.get('id')}' of {page} has no LAS, LAZ or EPT asset. Give a catalogue "
            "of point clouds alone."
        )

    def preference(name: str) -> tuple[bool, bool]:
        is_data = name == PREFERRED_ASSET or PREFERRED_ASSET in (clouds[name].get("roles") or ())
        return is_data, ".copc." in clouds[name]["href"].lower()

    asset = clouds[max(clouds, key=preference)]
    properties = (item.get("properties") or {}) | asset
    return ListedCloud(_linked(page, asset["href"]), *_outline(item, properties))


def _is_cloud(asset: Item) -> bool:
    path = asset["href"].partition("?")[0].lower()
    return path.endswith((*CLOUD_SUFFIXES, EPT_NAME)) or "vnd.las" in (asset.get("type") or "")


def _outline(item: Item, properties: Item) -> "tuple[shapely.Geometry | None, str | None]":
    """Return where an item lies, and in which CRS. Its own CRS is more exact than degrees."""
    import shapely

    epsg = properties.get("proj:epsg")
    crs = properties.get("proj:wkt2") or properties.get("proj:code") or (epsg and f"EPSG:{epsg}")
    if not _CODE_OR_WKT.match(str(crs)):
        crs = None
    own_box = _box(properties.get("proj:bbox"))
    if own_box is not None and crs:
        return own_box, crs
    outline = shapely.from_geojson(json.dumps(item.get("geometry")), on_invalid="ignore")
    if outline is None or outline.is_empty:
        outline = _box(item.get("bbox"))
    if outline is None:
        return own_box, None
    west, south, east, north = map(abs, outline.bounds)
    # For a file without a CRS, some programs put its own coordinates in the place of degrees.
    is_in_degrees = max(west, east) <= 180 and max(south, north) <= 90
    is_in_degrees &= own_box is None or own_box.bounds != outline.bounds
    return shapely.force_2d(outline).convex_hull, "EPSG:4326" if is_in_degrees else None


def _box(edges: list[float] | None) -> "shapely.Geometry | None":
    """Return the rectangle of a bounding box of two or three dimensions."""
    import shapely

    if not edges:
        return None
    half = len(edges) // 2
    return shapely.box(edges[0], edges[1], edges[half], edges[half + 1])


def _linked(page: Location, link: str) -> Location:
    """Return where a link leads. Only a local catalogue may name local files."""
    if isinstance(page, Address):
        return page.follow(link)
    if link.lower().startswith("file:"):
        from urllib.request import url2pathname

        parts = urlsplit(link)
        server = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
        return Path(url2pathname(server + parts.path))
    if is_address(link):
        return Address.parse(link)
    # Programs on Windows write backslashes, and only some programs escape the spaces in a name.
    path = page.parent / link.replace("\\", "/")
    return path if path.exists() else page.parent / unquote(link.replace("\\", "/"))
