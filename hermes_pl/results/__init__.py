"""Post-processing of a posterior: tables, a typical history, transmissions, diagnostics and their storage."""
