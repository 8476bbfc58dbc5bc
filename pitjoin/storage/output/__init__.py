"""Writing tables and their manifests, whole or not at all."""
