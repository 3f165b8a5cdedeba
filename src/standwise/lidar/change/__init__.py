"""Methods for comparing the canopies of two flights. They take and return arrays of pixels.

- ``registration`` finds how far one flight lies beside and above the other.
- ``pairing`` thins the pulses of both to the same density, at the same places.
- ``tops`` follows each tree top of the earlier flight to the later one.
- ``disturbances`` outlines the clearcuts and the partial cuts.
- ``growth`` measures how much the canopy has grown, apart from what was cut.
"""
