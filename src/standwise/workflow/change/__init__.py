"""The part of a run that measures the change since the flight of ``[earlier]``.

``steps`` has its two steps, ``plots`` fits its models, ``record`` holds its result, and ``notes``
says what is odd about that.
"""
