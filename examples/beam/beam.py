"""Stands for a simulator: the mass (kg) and stress (MPa) of a 2 m steel cantilever with 10 kN at its tip."""

import argparse
import json
import sys

parser = argparse.ArgumentParser()
parser.add_argument("--shape")
for name in ("--width", "--height", "--wall"):  # mm
    parser.add_argument(name, type=float)
beam = parser.parse_args()

area, inertia = beam.width * beam.height, beam.width * beam.height**3 / 12
if beam.shape == "tube":
    if beam.height > 120 * beam.wall:
        print("the wall buckles", file=sys.stderr)
        print("nan")  # this point has no value
        sys.exit()
    width, height = beam.width - 2 * beam.wall, beam.height - 2 * beam.wall
    area, inertia = area - width * height, inertia - width * height**3 / 12
print(json.dumps({"value": area * 2000 * 7.85e-6, "stress": 10_000 * 2000 * beam.height / 2 / inertia}))
