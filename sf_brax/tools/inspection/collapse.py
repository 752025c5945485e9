"""The test for collapsed latents, which a world model's training and a report share."""

_COLLAPSED, _SHRUNK = 0.01, 0.1  # of the most that latents can vary, and of the encoded ones'


def collapse(encoded: float, predicted: float) -> str | None:
    """Return a warning if the latents' variances show a collapse."""
    if encoded < _COLLAPSED:
        return (
            f"The latents have collapsed: their variance is {encoded:.2g}, of at most 1, so a low "
            "rollout error means nothing. Lower --latent_dynamics_weight or --learning_rate."
        )
    if predicted < _SHRUNK * encoded:
        return (
            f"The predicted latents have collapsed: their variance is {predicted:.2g}, and that of "
            f"the encoded ones {encoded:.2g}. Train for longer, or lower --horizon."
        )
    return None
