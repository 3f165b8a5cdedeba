"""Tree lists for any model: the trees of donor plots, made to add up to the model's predictions.

``lists`` is the way in. ``donors`` chooses the plots, ``drawing`` makes one list of their trees by
way of ``moving`` and ``calibration``, and ``ceiling`` turns the lidar's heights into a limit on the
trees'. docs/tree-lists.md describes the method.
"""

from standwise.models.tree_lists.drawn import DrawnLists
from standwise.models.tree_lists.lists import TreeLists

__all__ = ["DrawnLists", "TreeLists"]
