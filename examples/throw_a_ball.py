"""Learn to throw a ball to any distance, and plot the policy.

The context is the target's distance. Each throw is aimed at another target, and the policy learned from all of them
gives a speed and an angle for targets that it has never seen.
"""

import matplotlib.pyplot as plt
import numpy as np

from hone_ray import RangeParameter, optimize

NEAREST, FARTHEST = 3.0, 15.0  # metres
GRAVITY, DRAG, HAND = 9.81, 0.3, 1.8  # m/s², 1/s, metres above the ground


def flight(speed, angle):
    """The ball's distances and heights until it lands, with drag proportional to its speed."""
    time = np.linspace(0, 5, 200)
    slowed = (1 - np.exp(-DRAG * time)) / DRAG
    x = speed * np.cos(np.radians(angle)) * slowed
    y = HAND + (speed * np.sin(np.radians(angle)) + GRAVITY / DRAG) * slowed - GRAVITY / DRAG * time
    last = np.argmax(y < 0) - 1
    landing = np.interp(0, y[[last + 1, last]], x[[last + 1, last]])
    return np.append(x[: last + 1], landing), np.append(y[: last + 1], 0)


def throw(speed, angle, context):
    """The squared miss, and a little for the effort."""
    miss = flight(speed, angle)[0][-1] - context[0]
    return miss**2 + 0.01 * speed


result = optimize(
    throw,
    [RangeParameter("speed", 1, 20), RangeParameter("angle", 5, 80)],
    method="ccmaes",
    contexts=lambda rng: [rng.uniform(NEAREST, FARTHEST)],
    context_features="cubic",
    max_evaluations=4000,
    seed=0,
)

targets = np.linspace(NEAREST, FARTHEST, 7)
throws = [result.policy(target) for target in targets]
figure, (paths, speeds, angles) = plt.subplots(1, 3, figsize=(13, 3.5), width_ratios=[2, 1, 1], layout="constrained")
for target, params in zip(targets, throws, strict=True):
    x, y = flight(**params)
    print(f"target {target:4.1f} m: {params['speed']:5.2f} m/s at {params['angle']:4.1f}° lands at {x[-1]:5.2f} m")
    paths.plot(x, y)
paths.plot(targets, np.zeros(len(targets)), "kx")
paths.set(xlabel="distance (m)", ylabel="height (m)")
for axes, name, unit in (speeds, "speed", "m/s"), (angles, "angle", "°"):
    axes.plot(targets, [params[name] for params in throws], "o-")
    axes.set(xlabel="target (m)", ylabel=f"{name} ({unit})")
figure.savefig("throw_a_ball.png")
print("Wrote throw_a_ball.png")
