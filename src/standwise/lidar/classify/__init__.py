"""Classify the ground, where the files have no ground class or a wrong one.

The method is progressive TIN densification (Axelsson 2000), in which a triangulated irregular
network grows from a few sure ground returns. The map is cut into fixed *squares* of 100 m. Each is
classified from the lowest return of every square metre in its *window*, which is the square with a
margin of 80 m. So neither files nor workers nor memory can change the result.

``classifier`` is the entry point, and ``square`` runs these steps for one square:

1. ``seeds`` sets roofs and crowns aside, and picks a return in each patch that is surely ground.
2. ``densify`` grows the ground from those seeds.
3. ``missed_ground`` finds steep hills that it did not climb, and step 2 is repeated with them.
4. ``canopy_check`` finds the patches in which the result is canopy and not ground.

Throughout, ``points`` are rows of x, y and z in ticks, counted from the corner of the window.
"""
