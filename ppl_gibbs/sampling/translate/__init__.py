"""From a PyMC model to a compiled density, prior draws and named posterior draws."""
