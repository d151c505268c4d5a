"""The experiments of HERMES (KDD 2026) and DITTO (KDD 2023), beside their published figures."""
