"""The folders in which models, campaigns and designs are stored, with their format versions."""
