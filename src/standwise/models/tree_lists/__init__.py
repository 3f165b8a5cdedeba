"""Tree lists for any model: real trees of donor plots, raked to the model's predictions."""

from standwise.models.tree_lists.lists import Raked, TreeLists

__all__ = ["Raked", "TreeLists"]
