"""Comparing devices module by module.

The reference runs the code once and records what enters and leaves each module. Each other device then runs
it, and at each of those points its tensors are compared with the record and then overwritten with it. So a
difference belongs to the code that has run since the last point, and does not spread.
"""
