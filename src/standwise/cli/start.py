"""``standwise init`` and ``standwise check``."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

MAX_LINE_WIDTH = 120


def init(folder: Path = Path(), /) -> None:
    """Look at a folder of inputs, and write a commented project.toml into it.

    Parameters
    ----------
    folder
        The folder with the lidar, sheets and stands. An existing project.toml is never replaced.
    """
    from standwise.workflow.init import init

    draft = init(folder)
    print(f"Wrote {draft.path}")
    if draft.questions:
        print("\nIt marks with FILL IN what the files do not tell:", *draft.questions, sep="\n- ")
    print(f"\nRead it through, then run: standwise check {draft.path}")


def check(
    project: Path,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
) -> None:
    """Audit a project's lidar headers, sheets and stands, without fitting anything.

    Parameters
    ----------
    project
        The project file.
    as_json
        Print the audit as JSON.
    """
    import json
    import shutil

    from standwise.workflow.check import check
    from standwise.workflow.check_text import describe_audit

    audit = check(project)
    if as_json:
        print(json.dumps(audit.to_dict(), indent=2))
    else:
        if sys.stdout.isatty():
            width = min(shutil.get_terminal_size().columns, MAX_LINE_WIDTH)
        else:
            width = sys.maxsize  # A log file gets whole lines, which can be searched.
        print(describe_audit(audit, width))
    if not audit.ok:
        sys.exit(1)
