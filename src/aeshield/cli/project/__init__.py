"""The commands on a project: `init` and `repro`."""
