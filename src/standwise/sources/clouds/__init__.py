"""How lidar files become metrics: ``standwise.workflow.measure`` is the public face.

Each piece of a file is decoded once, sorted by place and set aside. A block of cells is measured as
soon as every file within its reach has been decoded, and pieces are deleted when no block needs
them. Modules that the coordinating process imports leave numba to the workers.
"""
