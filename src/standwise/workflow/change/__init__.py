"""The part of a run that measures the change since the flight of ``[earlier]``.

``steps`` has its two steps, ``timing`` has the flights' dates, ``visits`` gathers the plots, and
``fitting`` fits the models to them. ``record`` holds the result, and ``notes`` says what is odd.
"""
