"""Exact robustness certificates for amplitude-embedded VQCs."""

from aeshield.certificates.certificate import Certificate, certify

__all__ = ["Certificate", "certify"]
