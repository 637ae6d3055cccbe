"""The arithmetic of each backbone. The registry of backbones is config/backbones.py."""
