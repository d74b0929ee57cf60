"""The route for models with a few outer parameters θ and many inner latents x."""
