"""The carriers of third-party libraries other than torch and JAX, one module for each."""
