"""Arrays of many cells, such as lenses and holograms.

A device is four separate things: the fields that are wanted (`wanted`, `profiles`), a library of
cells (`library`), a way to match the two (`matching`), and a check by simulation (`full_wave`).
"""
