"""Two fitted models of different attributes, as one."""

from functools import partial
from typing import Any

import pandas as pd


class SideBySide:
    """A fitted model, with a second one that predicts further attributes from the same columns."""

    def __init__(self, main: Any, added: Any) -> None:
        self.main, self.added = main, added
        abilities = filter(partial(hasattr, main), ("describe", "doubts", "donor_weights"))
        vars(self).update({name: getattr(main, name) for name in abilities})

    def predict(self, X: pd.DataFrame, return_std: bool) -> tuple[pd.DataFrame, ...]:
        both = [model.predict(X, return_std=True) for model in (self.main, self.added)]
        return tuple(pd.concat(tables, axis=1) for tables in zip(*both, strict=True))
