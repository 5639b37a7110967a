from .core.checkpoint import load as load
