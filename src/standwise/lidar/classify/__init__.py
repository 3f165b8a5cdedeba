"""Finding the ground, where the files do not say rightly which returns it is.

The map is cut into fixed squares, and each is classified from the lowest return of every square
metre in and around it. So neither files nor workers nor memory can change the result.
"""
