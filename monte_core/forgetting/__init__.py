"""The bundled exam of general knowledge, which shows what training made a model forget."""
