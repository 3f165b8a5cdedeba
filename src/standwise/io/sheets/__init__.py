"""Plot sheets, tree sheets and stand layers, as people keep them.

``records.read_sheet`` is the way in, and ``sheet`` and ``layout`` define the words that the modules
share. To *ask* the user is to stop the run with a message that gives the setting for each answer.
"""
