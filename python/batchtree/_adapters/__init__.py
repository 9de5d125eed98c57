"""One module for each outside library that we recognise, or that must recognise us."""
