"""The epidemic model: its parameters and priors, transmission, disease progression, sources and observations."""
