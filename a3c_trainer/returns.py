"""The maths of returns: arrays in, arrays out."""

from a3c_trainer.rollout import Floats


def generalised_advantages(
    rewards: Floats, discounts: Floats, values: Floats, acted: Floats, lambda_: float
) -> Floats:
    """GAE (Schulman et al., 2016, equation 16). `values` is [T + 1, B], and the rest [T, B].

    A discount of 0 ends a return. A step with `acted` 0 has no advantage and passes none back,
    so the step before it is bootstrapped from the value of the observation that it reached.
    """
    advantages = rewards + discounts * values[1:] - values[:-1]
    advantages *= acted
    decays = acted * discounts * lambda_
    # Each pass doubles how many errors a step has summed, so a long replay takes few passes.
    summed = 1
    while summed < len(advantages) and decays.any():
        advantages[:-summed] += decays[:-summed] * advantages[summed:]
        decays[:-summed] = decays[:-summed] * decays[summed:]
        decays[decays < 1e-18] = 0  # Or its square is subnormal, on which processors are slow.
        summed *= 2
    return advantages
