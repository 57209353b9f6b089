"""The conservation scheme in jitted, batched JAX: the baseline for `benchmarks.weno`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

SPACING, INTERVAL, FRAMES = 0.01, 0.1, 6
States = Float[Array, "trajectory cell"]


def _face(far: States, near: States, centre: States, beyond: States, further: States) -> States:
    rough = (
        13 / 12 * (far - 2 * near + centre) ** 2 + (far - 4 * near + 3 * centre) ** 2 / 4,
        13 / 12 * (near - 2 * centre + beyond) ** 2 + (near - beyond) ** 2 / 4,
        13 / 12 * (centre - 2 * beyond + further) ** 2 + (3 * centre - 4 * beyond + further) ** 2 / 4,
    )
    values = (2 * far - 7 * near + 11 * centre, -near + 5 * centre + 2 * beyond, 2 * centre + 5 * beyond - further)
    weights = [ideal / (1e-6 + beta) ** 2 for ideal, beta in zip((0.1, 0.6, 0.3), rough, strict=True)]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / (6 * sum(weights))


@jax.jit
def _advance(
    u: States,
    abc: Float[Array, "3 trajectory 1"],
    speed: Float[Array, "trajectory 1"],
    steps: Int[Array, "trajectory 1"],
) -> Float[Array, "trajectory frame cell"]:
    def flux(state: States) -> States:
        return ((abc[0] * state + abc[1]) * state + abc[2]) * state

    def rate(state: States) -> States:
        padded = jnp.pad(state, ((0, 0), (3, 3)), mode="wrap")
        cells = [padded[:, shift : shift + state.shape[1] + 1] for shift in range(6)]
        behind, ahead = _face(*cells[:5]), _face(*cells[:0:-1])
        return -jnp.diff(0.5 * (flux(behind) + flux(ahead) - speed * (ahead - behind))) / SPACING

    def step(index: Int[Array, ""], state: States) -> States:
        dt = jnp.where(index < steps, INTERVAL / steps, 0)
        k1 = rate(state)
        k2 = rate(state + dt / 2 * k1)
        k3 = rate(state + dt / 2 * k2)
        return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(state + dt * k3))

    def frame(state: States, _: None) -> tuple[States, States]:
        return (later := jax.lax.fori_loop(0, steps.max(), step, state)), later

    return jnp.concatenate([u[None], jax.lax.scan(frame, u, length=FRAMES - 1)[1]]).swapaxes(0, 1)


def solve(
    initial: Float[np.ndarray, "trajectory cell"],
    abc: Float[np.ndarray, "3 trajectory 1"],
    batch: int,
) -> Float[np.ndarray, "trajectory frame cell"]:
    """Trajectories are batched by their number of steps, so that few wait for a slower one."""
    probes = np.linspace(initial.min(axis=1), initial.max(axis=1), 101, axis=1)
    speed = 1.1 * np.abs((3 * abc[0] * probes + 2 * abc[1]) * probes + abc[2]).max(axis=1, keepdims=True)
    needed = INTERVAL * speed / (0.8 * SPACING)
    steps = np.ceil(needed - 1e-4).clip(1).astype(int)
    solved = np.empty((len(initial), FRAMES, initial.shape[1]), np.float32)
    for rows in steps[:, 0].argsort().reshape(-1, batch):
        solved[rows] = _advance(initial[rows], abc[:, rows], speed[rows], steps[rows])
    return solved
