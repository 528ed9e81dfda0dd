"""How the platform verifies the servers that it connects to."""

import ssl

# Hospitals hand out their issuing authority, not their root. Python trusts one by itself only from 3.13.
VERIFY_FLAGS = ssl.VERIFY_X509_PARTIAL_CHAIN


def client_context(*, authority_file: str = "", authority_pem: str = "") -> ssl.SSLContext:
    """Checks the certificate and the host name: against the given authority, or else the system's."""
    context = ssl.create_default_context(cafile=authority_file or None, cadata=authority_pem or None)
    context.verify_flags |= VERIFY_FLAGS
    return context
